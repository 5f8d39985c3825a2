"""Object storage, through pyarrow's clients. Credentials go to the client and nowhere else."""

import contextlib
import datetime as dt
import fnmatch
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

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


class Object(NamedTuple):
    url: str
    size: int
    modified: int  # nanoseconds
    below: list[str]  # the names on its path that the user did not spell out
    in_folder: bool


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+]+://", path) is not None


def path_of(url: str) -> str:
    return url.split("://", 1)[1].rstrip("/")


def connect(url: str, options: Options) -> Any:
    import pyarrow.fs

    scheme = url.split("://")[0].lower()
    if scheme not in _CLIENTS:
        raise OptionError(f"{scheme}:// is not supported. Use a path, or an s3://, gs:// or az:// URL.")
    if re.search(r"^[^/]*[@:]|\?[\w-]+=", path_of(url)):
        raise OptionError(f"Write the URL as {scheme}://bucket/path, and pass any credentials in `storage_options`.")
    client = _CLIENTS[scheme]
    settings: dict[str, Any] = {}
    for name, variables in _VARIABLES[client].items():
        if value := next(filter(None, map(os.environ.get, variables)), None):
            settings[name] = value
    for name, value in _flat(options).items():
        name = re.sub("^(aws|azure_storage|azure)_", "", name.lower())
        name = "session_token" if (client, name) == ("S3FileSystem", "token") else _SPELLINGS.get(name, name)
        settings[name] = _typed(name, value)
    settings.pop("allow_http", None)  # Polars needs it; here the endpoint's scheme says so
    if client == "GcsFileSystem":  # left alone, it tries an endpoint that is down for 15 minutes
        settings.setdefault("retry_time_limit", dt.timedelta(minutes=1))
    if client == "AzureFileSystem" and "account_name" not in settings:
        raise OptionError("az:// needs account_name in `storage_options`, or AZURE_STORAGE_ACCOUNT_NAME.")
    try:
        return getattr(pyarrow.fs, client)(**settings)
    except (TypeError, ValueError, OSError) as error:
        raise OptionError(f"`storage_options` do not suit {scheme}://: {redacted(error, options)}.") from None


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
    from pyarrow import ArrowException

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


def list_objects(filesystem: Any, url: str, options: Options) -> list[Object]:
    """The object at a URL, or those under a prefix or matching a glob."""
    import pyarrow.fs

    scheme, parts = url.split("://")[0], path_of(url).split("/")
    fixed = next((i for i, part in enumerate(parts) if re.search(r"[*?\[]", part)), len(parts))
    if fixed == 0:
        raise OptionError(f"{url}: a bucket's name cannot be a pattern.")
    with reaching(url, options):
        exact = filesystem.get_file_info(path_of(url))
        if exact.is_file:
            return [Object(url, exact.size, exact.mtime_ns or 0, [], False)]
        if exact.type == pyarrow.fs.FileType.Directory:
            fixed = len(parts)
        selector = pyarrow.fs.FileSelector("/".join(parts[:fixed]), recursive=True, allow_not_found=True)
        infos = sorted((info for info in filesystem.get_file_info(selector) if info.is_file), key=lambda i: i.path)
    objects = []
    for info in infos:
        if match := _match(info.path.split("/")[fixed:], parts[fixed:]):
            objects.append(Object(f"{scheme}://{info.path}", info.size, info.mtime_ns or 0, *match))
    return objects


def _match(names: list[str], pattern: list[str]) -> tuple[list[str], bool] | None:
    """The names that the pattern does not spell out, and whether it matched a folder above the object."""
    if not pattern:
        return names, bool(names)
    if not names:
        return None
    if pattern[0] == "**":
        if match := _match(names, pattern[1:]):
            return match
        match = _match(names[1:], pattern)
    else:
        match = _match(names[1:], pattern[1:]) if fnmatch.fnmatchcase(names[0], pattern[0]) else None
    spelled = pattern[0] == names[0] or pattern[0].startswith(("_", "."))
    return match and (match[0] if spelled else [names[0], *match[0]], match[1])
