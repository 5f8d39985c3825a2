"""Object storage, through pyarrow's clients. Credentials go to the client and nowhere else."""

import contextlib
import datetime as dt
import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

lazy import pyarrow.fs
lazy from pyarrow import ArrowException

from streammetrics.errors import InputError, OptionError, reason

Options = Mapping[str, Any] | None

_CLIENTS = {
    **dict.fromkeys(("s3", "s3a"), "S3FileSystem"),
    **dict.fromkeys(("gs", "gcs"), "GcsFileSystem"),
    **dict.fromkeys(("az", "abfs", "abfss"), "AzureFileSystem"),
}

# How Polars and fsspec spell pyarrow's options, after any aws_ or azure_ prefix.
_SPELLINGS = {
    "access_key_id": "access_key",
    "key": "access_key",
    "secret_access_key": "secret_key",
    "secret": "secret_key",
    "endpoint": "endpoint_override",
    "region_name": "region",
    "endpoint_url": "endpoint_override",
    "default_region": "region",
    "anon": "anonymous",
    "skip_signature": "anonymous",
}

# pyarrow's clients read the other usual variables themselves.
_VARIABLES: dict[str, dict[str, tuple[str, ...]]] = {
    "S3FileSystem": {
        "endpoint_override": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
        "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    },
    "GcsFileSystem": {},
    "AzureFileSystem": {
        "account_name": ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"),
        "account_key": ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"),
        "sas_token": ("AZURE_STORAGE_SAS_TOKEN",),
    },
}

# As Spark and Databricks write it. The part before the @ is a container, and no credential.
_AZURE_HOST = re.compile(r"^(?P<container>[a-z0-9$-]+)@(?P<account>[a-z0-9]+)\.(dfs|blob)\.core\.windows\.net(?=/|$)")


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+]+://", path) is not None


def path_of(url: str) -> str:
    """As the client wants it: the bucket or container, and then the key."""
    return _AZURE_HOST.sub(r"\g<container>", url.split("://", 1)[1].rstrip("/"))


def connect(url: str, options: Options) -> Any:
    client, settings = settings_for(url, options)
    if client == "GcsFileSystem":  # left alone, it tries an endpoint that is down for 15 minutes
        settings.setdefault("retry_time_limit", dt.timedelta(minutes=1))
    try:
        return getattr(pyarrow.fs, client)(**settings)
    except (TypeError, ValueError, OSError) as error:
        scheme = url.split("://")[0].lower()
        raise OptionError(f"`storage_options` do not suit {scheme}://: {redacted(error, options)}.") from None


def settings_for(url: str, options: Options) -> tuple[str, dict[str, Any]]:
    """The name of pyarrow's client for a URL, and its keywords."""
    scheme, address = url.split("://", 1)
    scheme = scheme.lower()
    if scheme not in _CLIENTS:
        raise OptionError(f"{scheme}:// is not supported. Use a path, or an s3://, gs:// or az:// URL.")
    client = _CLIENTS[scheme]
    azure_host = _AZURE_HOST.match(address) if client == "AzureFileSystem" else None
    if re.search(r"^[^/]*[@:]|\?[\w-]+=", path_of(url) if azure_host else address):
        raise OptionError(f"Write the URL as {scheme}://bucket/path, and pass any credentials in `storage_options`.")
    bucket = path_of(url).split("/")[0]
    if re.search(r"[*?\[]", bucket):
        raise OptionError(f"{url}: a bucket's name cannot be a pattern.")
    settings: dict[str, Any] = {}
    for name, variables in _VARIABLES[client].items():
        if value := next(filter(None, map(os.environ.get, variables)), None):
            settings[name] = value
    for name, value in _flat(options).items():
        name = re.sub("^(aws|azure_storage|azure)_", "", name.lower())
        name = "session_token" if (client, name) == ("S3FileSystem", "token") else _SPELLINGS.get(name, name)
        settings[name] = _typed(name, value)
    settings.pop("allow_http", None)  # Polars needs it; here the endpoint's scheme says so
    if azure_host:
        settings["account_name"] = azure_host["account"]
    if client == "AzureFileSystem" and "account_name" not in settings:
        raise OptionError("az:// needs account_name in `storage_options`, or AZURE_STORAGE_ACCOUNT_NAME.")
    if client == "S3FileSystem" and not settings.keys() & {"region", "endpoint_override"}:
        with contextlib.suppress(OSError, ValueError):  # the first request will then say what is wrong
            settings["region"] = _region_of(bucket)
    return client, settings


@functools.cache
def _region_of(bucket: str) -> str:
    return str(pyarrow.fs.resolve_s3_region(bucket))


def _flat(options: Options) -> dict[str, Any]:
    """fsspec nests some settings under client_kwargs."""
    flat = dict(options or {})
    nested = flat.pop("client_kwargs", {})
    if not isinstance(nested, Mapping):
        raise OptionError("client_kwargs in `storage_options` must be a dict. Or give its settings directly.")
    return {**nested, **flat}


def _typed(name: str, value: Any) -> Any:
    """The command line, like Polars, gives every setting as text."""
    if name.endswith("_timeout") and re.fullmatch(r"\d+(\.\d+)?", str(value)):
        return float(value)
    return {"true": True, "false": False}.get(str(value).lower(), value)


@contextlib.contextmanager
def reaching(url: str, options: Options) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ArrowException) as error:
        raise InputError(f"{url} cannot be reached: {redacted(error, options)}.") from None


def redacted(error: BaseException, options: Options) -> str:
    text = reason(error)
    for name, value in (*_flat(options).items(), *os.environ.items()):
        if re.search("(?i)key|secret|token|password", name) and value and len(str(value)) > 3:
            text = text.replace(str(value), "***")
    return text


def options_of(filesystem: Any) -> Options:
    """What a client was made with. pyarrow shows that only to pickle."""
    return dict(filesystem.__reduce__()[1][0])
