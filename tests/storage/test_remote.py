"""Object storage, against servers on 127.0.0.1 that these tests start."""

import base64
import gzip
import http.server
import importlib.util
import io
import json
import logging
import multiprocessing
import os
import pickle
import uuid
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import streammetrics as sm
from streammetrics.execution import jobs, worker
from streammetrics.options import Reading
from streammetrics.sources.listing import list_files
from streammetrics.storage import remote

KEY, SECRET, TOKEN = "DUMMYKEYID4711", "dummy-secret-4711", "dummy-token-4711"
ROWS = pl.DataFrame({"y_true": np.arange(1.0, 401), "y_pred": np.arange(1.0, 401) + np.sin(np.arange(400))})


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No setting of the machine's reaches a client, and no client looks for any."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))


@pytest.fixture(scope="module")
def endpoint(require):
    require(importlib.util.find_spec("moto"), "moto")
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


def settings(endpoint):
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "aws_session_token": TOKEN}
    return {"aws_endpoint_url": endpoint, "aws_region": "us-east-1", **keys}


def flags(options):
    return [f"--storage-options={name}={value}" for name, value in options.items()]


class Bucket:
    """Filled from behind the server, which is much faster than through it."""

    def __init__(self, endpoint):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        self.name, self.backend = f"b{uuid.uuid4().hex}", s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self.backend.create_bucket(self.name, "us-east-1")
        self.url, self.options = f"s3://{self.name}", settings(endpoint)

    def put(self, key, content):
        self.backend.put_object(self.name, key, content)

    def get(self, key):
        return self.backend.get_object(self.name, key).value

    def evaluate(self, path, **options):
        return sm.evaluate(f"{self.url}/{path}", storage_options=self.options, **options)


@pytest.fixture
def bucket(endpoint):
    return Bucket(endpoint)


def parquet(frame, **options):
    frame.write_parquet(stream := io.BytesIO(), **options)
    return stream.getvalue()


def csv(frame):
    return frame.write_csv().encode()


def assert_same(result, expected):
    assert_frame_equal(result.to_polars(), expected.to_polars(), rel_tol=1e-12, abs_tol=1e-13)


def assert_no_credentials(*contents):
    for content in contents:
        text = content if isinstance(content, str) else content.decode("latin-1")
        assert text
        assert not any(secret in text for secret in (KEY, SECRET, TOKEN))


def test_a_prefix_of_more_than_a_page_of_objects(bucket):
    for i in range(1005):
        bucket.put(f"many/{i:04}.parquet", parquet(pl.DataFrame({"y_true": [0.0], "y_pred": [float(i)]})))
    result = bucket.evaluate("many/", part="all")
    assert (result["n"], result["bias"]) == (1005, pytest.approx(502))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.parquet", parquet(ROWS)),
        ("no extension", parquet(ROWS)),
        ("a [1]+é.csv", csv(ROWS)),
        ("a.csv.gz", gzip.compress(csv(ROWS))),
        ("a.jsonl", ROWS.write_ndjson().encode()),
        ("a.arrow", ROWS.write_ipc(None).getvalue()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_object_of_any_format_equals_the_rows(bucket, name, content):
    bucket.put(name, content)
    assert_same(bucket.evaluate(name), sm.evaluate(ROWS))


def test_a_large_object_is_read_by_ranges(bucket, monkeypatch):
    monkeypatch.setattr("streammetrics.sources.footers.SMALL_OBJECT", 1000)
    bucket.put("a.parquet", parquet(ROWS, row_group_size=100))
    assert_same(bucket.evaluate("a.parquet"), sm.evaluate(ROWS))


def test_prefixes_and_globs_choose_what_they_would_on_disk(bucket, here):
    keys = ["p/a.csv", "p/b.csv", "p/_c.csv", "p/x/a.csv", "p/x/y/d.csv", "p/_temporary/a.csv", "p2/a.csv", "p/x/e.txt"]
    for i, key in enumerate(keys):
        (here / key).parent.mkdir(parents=True, exist_ok=True)
        (here / key).write_bytes(content := csv(ROWS.head(2**i)))  # so that n says which were read
        bucket.put(key, content)
    bucket.put("p/_SUCCESS", b"")
    bucket.put("p/x/", b"")  # a folder marker
    globs = ["p/*.csv", "p/?.csv", "p/[!a].csv", "p/**/*.csv", "p/**/a.csv", "p*/a.csv", "p/_*.csv", "p/**", "*"]
    for path in ("p", "p/", *globs):
        assert (path, bucket.evaluate(path)["n"]) == (path, sm.evaluate(path)["n"])
    assert bucket.evaluate("")["n"] == sm.evaluate(".")["n"]


def test_hive_folders_are_keys(bucket):
    bucket.put("t/store=007/day=1/a.parquet", parquet(ROWS.head(10)))
    bucket.put("t/store=a%2Fb/day=1/a.csv", csv(ROWS.head(20)))
    bucket.put("t/store=a%2Fb/day=2/a.csv", csv(ROWS.head(40)))
    assert bucket.evaluate("t", by="store").to_polars().select("store", "n").rows() == [("007", 10), ("a/b", 60)]
    assert bucket.evaluate("t/*/day=1/*")["n"] == 30


def test_a_delta_table_in_a_bucket_is_its_current_snapshot(bucket):
    deltalake = pytest.importorskip("deltalake")
    options = {**bucket.options, "aws_allow_http": "true"}
    for mode, rows in (("error", ROWS), ("overwrite", ROWS.head(30))):
        keyed = rows.with_columns(k=pl.when(pl.col("y_true") > 10).then(pl.lit("a b")).otherwise(pl.lit("c")))
        deltalake.write_deltalake(f"{bucket.url}/lake/t", keyed, mode=mode, partition_by="k", storage_options=options)
    assert [bucket.evaluate(path)["n"] for path in ("lake", "lake/t/", "lake/t/k=c", "lake/t/k=a*/*")] == [
        30,
        30,
        10,
        20,
    ]
    with ProcessPoolExecutor(1) as pool:
        assert_same(bucket.evaluate("lake/t", by="k", executor=pool), sm.evaluate(keyed, by="k"))


def test_an_iceberg_table_in_a_bucket_is_its_current_snapshot(bucket, endpoint, here):
    catalogs = pytest.importorskip("pyiceberg.catalog.sql")
    keys = {"s3.endpoint": endpoint, "s3.region": "us-east-1", "s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
    catalog = catalogs.SqlCatalog("test", uri=f"sqlite:///{here}/catalog.db", warehouse=bucket.url, **keys)
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", ROWS.to_arrow().schema, location=f"{bucket.url}/t")
    table.append(ROWS.to_arrow())
    table.delete("y_true > 30")
    expected = sm.evaluate(ROWS.head(30))
    assert_same(sm.evaluate(table), expected)
    assert_same(sm.evaluate(table.metadata_location, storage_options=bucket.options), expected)
    with pytest.raises(sm.InputError, match=f"The newest is {table.metadata_location}"):
        bucket.evaluate("t/data")
    bucket.put("t/metadata/version-hint.text", table.metadata_location.split("/")[-1].encode())
    assert_same(bucket.evaluate("t"), expected)
    catalog.close()


def test_a_streaming_sink_in_a_bucket_counts_what_its_log_names(bucket):
    for name in ("committed", "orphan"):
        bucket.put(f"sink/k=1/{name}.csv", csv(ROWS))
    action = {"path": f"s3a://{bucket.name}/sink/k=1/committed.csv", "action": "add"}
    bucket.put("sink/_spark_metadata/0", f"v1\n{json.dumps(action)}".encode())
    assert bucket.evaluate("sink")["n"] == bucket.evaluate("sink/k=1")["n"] == 400


def test_an_object_edited_at_the_same_size_is_a_half_match(bucket):
    def scanned(lines):
        bucket.put("a.csv", b"".join(lines))
        return sm.Accumulator().update(f"{bucket.url}/a.csv", storage_options=bucket.options)

    lines = [b"y_true,y_pred\n", *[b"1,2\n"] * 50_000]
    first = scanned(lines).merge(scanned(lines), skip_duplicates=True)
    lines[12_000] = b"1,9\n"
    with pytest.raises(sm.DuplicatePartError, match="with other content"):
        first.merge(scanned(lines), skip_duplicates=True)


def test_a_buckets_region_is_looked_up_only_if_nothing_says_where_it_is(monkeypatch):
    monkeypatch.setattr("pyarrow.fs.resolve_s3_region", {"far-away": "eu-north-1"}.__getitem__)
    for options, region in (({}, "eu-north-1"), ({"region": "x"}, "x"), ({"endpoint": "http://127.0.0.1:1"}, None)):
        assert remote.settings_for("s3://far-away/a.csv", options)[1].get("region") == region


def test_faults_name_the_url(bucket):
    bucket.put("a.csv", b"y_true,y_pred\n1,2\n3,four\n")
    bucket.put("cut.parquet", parquet(ROWS)[:-20])
    expected = {
        "a.csv": f"{bucket.url}/a.csv, row .*'four' is not a number",
        "cut.parquet": f"{bucket.url}/cut.parquet is not a whole Parquet file",
        "absent/": "absent/ matches no data file",
        "[z-a]*": "matches no data file",
    }
    for path, message in expected.items():
        with pytest.raises(sm.InputError, match=message):
            bucket.evaluate(path)
    with pytest.raises(sm.InputError, match="s3://no-such-bucket does not exist"):
        list_files(["s3://no-such-bucket/in/*.csv"], Reading(storage_options=bucket.options), [], may_be_empty=True)
    with pytest.raises(sm.StreamMetricsError, match=f"{bucket.url}/absent.state cannot be reached"):
        sm.load(f"{bucket.url}/absent.state", storage_options=bucket.options)
    with pytest.raises(sm.StreamMetricsError, match=r"s3://no-such-bucket/a\.state cannot be reached"):
        sm.Accumulator().save("s3://no-such-bucket/a.state", storage_options=bucket.options)


def test_the_usual_variables_need_no_options(bucket, monkeypatch):
    bucket.put("a.csv", csv(ROWS))
    for name, value in bucket.options.items():
        monkeypatch.setenv(name.upper(), value)
    assert sm.evaluate(f"{bucket.url}/a.csv")["n"] == 400


def test_options_may_be_spelled_as_in_pyarrow_polars_or_fsspec(bucket, endpoint):
    bucket.put("a.csv", csv(ROWS))
    for options in (
        {"endpoint_override": endpoint, "region": "us-east-1", "access_key": KEY, "secret_key": SECRET},
        {**bucket.options, "aws_allow_http": "true", "request_timeout": "30"},
        {"key": KEY, "secret": SECRET, "token": TOKEN, "client_kwargs": {"endpoint_url": endpoint, "region_name": "x"}},
    ):
        assert sm.evaluate(f"{bucket.url}/a.csv", storage_options=options)["n"] == 400


def test_workers_read_objects_with_the_drivers_options(bucket, monkeypatch):
    monkeypatch.setattr(jobs, "LARGEST_TASK", 2000)
    bucket.put("t/k=1/a.parquet", parquet(ROWS, row_group_size=50))
    bucket.put("t/k=2/a.csv", csv(ROWS))
    expected = bucket.evaluate("t", by="k")
    with ProcessPoolExecutor(1) as pool:
        assert_same(bucket.evaluate("t", by="k", executor=pool), expected)
    assert_no_credentials(repr(worker.Task(bucket.options)))


def test_states_are_saved_merged_and_shown_by_url(bucket, cli):
    given = flags(bucket.options)
    for i in range(2):
        bucket.put(f"in/{i}.parquet", parquet(ROWS.slice(200 * i, 200)))
        cli("evaluate", f"{bucket.url}/in/{i}.parquet", "--save", f"{bucket.url}/states/{i}.state", *given)
    cli("merge", f"{bucket.url}/states/*.state", "--output", f"{bucket.url}/all.state", "--expect-parts", 2, *given)
    cli("show", f"{bucket.url}/all.state", "--output", f"{bucket.url}/all.json", *given)
    assert json.loads(bucket.get("all.json"))["rows"][0]["n"] == 400

    merged = sm.load(f"{bucket.url}/all.state", storage_options=bucket.options)
    assert_same(merged.finalize(), sm.evaluate(ROWS))
    with pytest.raises(sm.DuplicatePartError):
        merged.update(f"{bucket.url}/in/0.parquet", storage_options=bucket.options)
    assert_no_credentials(bucket.get("all.state"), bucket.get("all.json"), pickle.dumps(merged), repr(merged))


def test_a_monitor_counts_each_object_once_and_stores_no_credentials(bucket, cli, here):
    def count(*more):
        arguments = ["monitor", f"{bucket.url}/in", "--store", "m.db", "--format", "json", *more]
        result = cli(*arguments, *flags(bucket.options))
        assert_no_credentials(result.output)
        return json.loads(result.stdout)["rows"][0]["n"]

    rows = ROWS.with_row_index("id")
    bucket.put("labels.csv", csv(rows.drop("y_pred")))
    bucket.put("in/a.parquet", parquet(rows.drop("y_true").head(100)))
    assert [count("--labels", f"{bucket.url}/labels.csv", "--on", "id"), count()] == [100, 100]
    bucket.put("in/b.csv", csv(rows.drop("y_true").tail(50)))
    assert count() == 150
    bucket.put("in/b.csv", csv(rows.drop("y_true").tail(70)))
    assert count("--on-rewritten", "replace") == 170
    bucket.backend.delete_object(bucket.name, "in/a.parquet")
    assert count("--on-removed", "drop") == 70
    assert_no_credentials(b"".join(path.read_bytes() for path in here.iterdir()))


@pytest.mark.parametrize("format", ["table", "json", "csv", "markdown", "prometheus", "html"])
def test_no_output_holds_credentials(bucket, cli, require, format):
    require(format != "html" or importlib.util.find_spec("altair"), "the report extra")
    bucket.put("a.csv", csv(ROWS))
    assert_no_credentials(cli("evaluate", f"{bucket.url}/a.csv", "--format", format, *flags(bucket.options)).output)


@pytest.fixture
def serve(require):
    """A server whose `answer(request)` gives a status, headers and a body."""
    require(hasattr(os, "fork"), "fork")
    servers = []

    def start(answer):
        class Handler(http.server.BaseHTTPRequestHandler):
            def respond(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, body = answer(self)
                self.send_response(status)
                for name, value in {"Content-Length": len(body), "Content-Type": "application/xml", **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

            do_GET = do_HEAD = do_PUT = do_POST = respond

            def log_message(self, *_):
                pass

        # In a process of its own, since the Google client holds the GIL during some requests.
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            servers.append(multiprocessing.get_context("fork").Process(target=server.serve_forever))
            servers[-1].start()
            return f"127.0.0.1:{server.server_port}"

    yield start
    for process in servers:
        process.kill()
        process.join()


@pytest.mark.parametrize("through", ["options", "variables"])
@pytest.mark.parametrize("step", ["listing", "reading", "reading a footer", "saving"])
def test_a_refusal_that_quotes_the_credentials_is_redacted(serve, cli, monkeypatch, step, through):
    def refuse(request):
        if request.command == "HEAD":
            return (404 if step == "listing" else 200), {"Content-Length": 1000}, b""
        quoted = f"Refused {KEY} with {request.headers['X-Amz-Security-Token']}"
        # Padded, since the client parses the whole of the buffer that it made for the object.
        return 403, {}, f"<Error><Code>AccessDenied</Code><Message>{quoted}</Message></Error>".encode().ljust(1000)

    options = settings(f"http://{serve(refuse)}")
    for name, value in options.items() if through == "variables" else ():
        monkeypatch.setenv(name.upper(), value)
    ROWS.write_csv("a.csv")
    arguments = {
        "reading a footer": ["s3://bucket/a.parquet", "--part", "needs no fingerprint"],
        "saving": ["a.csv", "--save", "s3://bucket/a.state"],
    }.get(step, ["s3://bucket/a.csv"])
    message = cli("evaluate", *arguments, *(flags(options) if through == "options" else ()), status=2).stderr
    assert "Refused *** with ***" in message
    assert_no_credentials(message)


@pytest.mark.parametrize(
    "url", [f"s3://{KEY}:{SECRET}@bucket/a.csv", f"s3://{KEY}:a/{SECRET}@bucket/a.csv", f"az://c/a.csv?sig={TOKEN}"]
)
def test_credentials_in_a_url_are_refused_and_not_repeated(cli, here, url):
    ROWS.write_csv("a.csv")
    for arguments in (
        ["evaluate", url],
        ["evaluate", "a.csv", "--save", url],
        ["show", url],
        ["monitor", url, "--store", "m.db"],
        ["monitor", "a.csv", "--store", "n.db", "--labels", url, "--on", "id"],
    ):
        message = cli(*arguments, status=2).stderr
        assert "pass any credentials in --storage-options" in message
        assert_no_credentials(message, b"".join(path.read_bytes() for path in here.iterdir()))


def test_wrong_urls_and_options_are_refused_before_any_request(endpoint):
    for url, options, message in (
        ("ftp://127.0.0.1/a.csv", None, "ftp:// is not supported"),
        ("az://container/a.csv", None, "needs account_name"),
        ("s3://b*/a.csv", settings(endpoint), "cannot be a pattern"),
        ("s3://bucket/a.csv", {**settings(endpoint), "colour": SECRET}, "do not suit s3://.*colour"),
        ("s3://bucket/a.csv", {**settings(endpoint), "client_kwargs": SECRET}, "must be a dict"),
    ):
        with pytest.raises(sm.OptionError, match=message) as caught:
            sm.evaluate(url, storage_options=options)
        assert_no_credentials(str(caught.value))


def ranged(content, header):
    """The status, headers and body that answer a Range header."""
    first, last = (header or "bytes=0-").removeprefix("bytes=").split("-")
    body = content[int(first) : int(last or len(content)) + 1]
    return 206, {"Content-Range": f"bytes {first}-{int(first) + len(body) - 1}/{len(content)}"}, body


def test_an_object_is_read_from_a_stand_in_for_google_cloud_storage(serve):
    content = parquet(ROWS)

    def answer(request):
        if "alt=media" in request.path:
            return ranged(content, request.headers["Range"])
        facts = {"bucket": "bucket", "name": "a.parquet", "size": str(len(content)), "generation": "1"}
        return 200, {}, json.dumps(facts).encode()

    options = {"endpoint": serve(answer), "scheme": "http", "anonymous": "true"}
    assert_same(sm.evaluate("gs://bucket/a.parquet", storage_options=options), sm.evaluate(ROWS))


def test_an_object_is_read_from_a_stand_in_for_azure(serve, monkeypatch):
    content, when = parquet(ROWS), "Mon, 01 Jan 2024 00:00:00 GMT"
    facts = {"Last-Modified": when, "x-ms-creation-time": when, "ETag": '"1"', "x-ms-blob-type": "BlockBlob"}
    facts["x-ms-server-encrypted"] = "true"
    properties = f"<Content-Length>{len(content)}</Content-Length><Last-Modified>{when}</Last-Modified>"
    blob = f"<Blob><Name>a.parquet</Name><Properties>{properties}</Properties></Blob>"

    def answer(request):
        if not request.headers.get("Authorization", "").startswith("SharedKey account:"):
            return 403, {"Content-Type": "text/plain"}, b""
        if "comp=list" in request.path:
            return 200, {}, f"<EnumerationResults><Blobs>{blob}</Blobs></EnumerationResults>".encode()
        if "/a.parquet" not in request.path:  # asks whether the account has real folders
            return 400, {"Content-Type": "text/plain"}, b""
        if request.command == "HEAD":
            return 200, facts, content
        status, headers, body = ranged(content, request.headers["x-ms-range"])
        return status, facts | headers, body

    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", base64.b64encode(SECRET.encode()).decode())
    address = serve(answer)
    options = {f"{api}_storage_authority": address for api in ("blob", "dfs")}
    options |= {f"{api}_storage_scheme": "http" for api in ("blob", "dfs")}
    assert_same(sm.evaluate("az://container/a.parquet", storage_options=options), sm.evaluate(ROWS))
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_NAME")
    url = "abfss://container@account.dfs.core.windows.net/a.parquet"  # the options still lead to the stand-in
    assert_same(sm.evaluate(url, storage_options=options), sm.evaluate(ROWS))
