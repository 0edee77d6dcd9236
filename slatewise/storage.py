"""The files that all roles share: in the home, or under `storage_url`. Paths are relative, with slashes."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import obstore
from obstore import exceptions
from obstore.store import S3Store

from slatewise import clock
from slatewise.disk import make_folder, make_home, write_whole
from slatewise.errors import SlatewiseError, UsageError
from slatewise.settings import Settings

CONNECT_SECONDS = 5
REQUEST_SECONDS = 60
RETRIES = 3


class StorageError(SlatewiseError):
    """The store is away, slow or refusing. A write that raised this may have happened all the same."""


class Entry(NamedTuple):
    path: str
    size: int
    modified: int


class Storage:
    """Making one asks nothing of the store. It may be shared by threads, but not pickled."""

    def __init__(self, settings: Settings, seconds: int = REQUEST_SECONDS) -> None:
        """A request to the store is given up after `seconds`."""
        self._home, self._seconds = settings.home, seconds
        self.remote = settings.storage_url is not None
        self.root = (settings.storage_url or str(settings.home)).rstrip("/")
        self._access = _access(settings) if self.remote else {}

    def uri(self, path: str) -> str:
        """What deltalake and Polars open, given `options`."""
        return f"{self.root}/{path}"

    @property
    def options(self) -> dict[str, str] | None:
        """The `storage_options` of deltalake. They may hold the keys."""
        if not self.remote:
            return None
        return self._access | self._client() | {"max_retries": str(RETRIES)}

    @property
    def polars_options(self) -> dict[str, Any] | None:
        """The `storage_options` of `polars.scan_parquet`. Give it `credential_provider=None` as well."""
        if not self.remote:
            return None
        return self._access | self._client() | {"max_retries": RETRIES}

    def put(self, path: str, content: bytes | IO[bytes]) -> None:
        """The file appears whole or not at all, and is durable on return."""
        with self.errors():
            if self.remote:
                obstore.put(self._bucket, path, content)
            else:
                write_whole(self._in_folder(path), content)

    def create(self, path: str, content: bytes) -> bool:
        """As `put`, unless the file exists. Says whether this call made it."""
        with self.errors(), suppress(FileExistsError, exceptions.AlreadyExistsError):
            if self.remote:
                obstore.put(self._bucket, path, content, mode="create")
            else:
                write_whole(self._in_folder(path), content, replace=False)
            return True
        return False

    def get(self, path: str) -> bytes | None:
        """None if there is no such file."""
        with self.errors(), _unless_missing():
            if self.remote:
                return bytes(obstore.get(self._bucket, path).bytes())
            return (self._home / path).read_bytes()
        return None

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes] | None]:
        """As `get`, for a file of any size: an object is read through a temporary file."""
        with ExitStack() as stack:
            file: IO[bytes] | None = None
            with self.errors(), _unless_missing():
                if self.remote:
                    chunks = obstore.get(self._bucket, path)
                    file = stack.enter_context(tempfile.TemporaryFile())
                    file.writelines(chunks)
                    file.seek(0)
                else:
                    file = stack.enter_context((self._home / path).open("rb"))
            yield file

    def get_range(self, path: str, start: int, end: int) -> bytes:
        """Some bytes of an object under `storage_url`."""
        with self.errors():
            return bytes(obstore.get_range(self._bucket, path, start=start, end=end))

    def exists(self, path: str) -> bool:
        with self.errors(), suppress(FileNotFoundError):
            return bool(obstore.head(self._bucket, path)) if self.remote else (self._home / path).exists()
        return False

    def list(self, folder: str) -> list[Entry]:
        """The files in a folder and below it, sorted by path. Names that begin with a dot are left out."""
        with self.errors():
            found = self._objects(folder) if self.remote else self._files(folder)
            return sorted(entry for entry in found if "/." not in f"/{entry.path}")

    def delete(self, *paths: str) -> None:
        """A file that is not there is no error."""
        with self.errors():
            if not self.remote:
                for path in paths:
                    (self._home / path).unlink(missing_ok=True)
            elif paths:
                obstore.delete(self._bucket, paths)

    def delete_folder(self, folder: str) -> None:
        with self.errors():
            if self.remote:
                self.delete(*(entry.path for entry in self._objects(folder)))
            else:
                with suppress(FileNotFoundError):
                    shutil.rmtree(self._home / folder)

    @contextmanager
    def errors(self, *others: type[Exception]) -> Iterator[None]:
        """Raise a failure of the store as StorageError. `others` are a library's own types for one."""
        failures: tuple[type[Exception], ...] = (OSError, exceptions.BaseError, *others)
        try:
            yield
        except failures as error:
            raise StorageError(f"cannot use the storage at {self.root}: {_cause(error)}") from None

    @property
    def _bucket(self) -> S3Store:
        return _connect(self.root, tuple(self._access.items()), tuple(self._client().items()), self._seconds)

    def _in_folder(self, path: str) -> Path:
        make_home(self._home)
        make_folder((self._home / path).parent)
        return self._home / path

    def _client(self) -> dict[str, str]:
        return {
            "allow_http": str(self._access.get("aws_endpoint_url", "").startswith("http://")).lower(),
            "connect_timeout": f"{min(CONNECT_SECONDS, self._seconds)}s",
            "timeout": f"{self._seconds}s",
        }

    def _objects(self, folder: str) -> Iterator[Entry]:
        for page in obstore.list(self._bucket, folder or None, chunk_size=1000):
            for one in page:
                yield Entry(one["path"], one["size"], round(one["last_modified"].timestamp() * clock.SECOND))

    def _files(self, folder: str) -> Iterator[Entry]:
        for parent, _, names in os.walk(self._home / folder, onerror=_raise_unless_missing):
            prefix = Path(parent).relative_to(self._home)
            for name in names:
                with suppress(FileNotFoundError):
                    found = Path(parent, name).stat()
                    yield Entry((prefix / name).as_posix(), found.st_size, found.st_mtime_ns // 1000)


@cache
def _connect(root: str, access: Any, client: Any, seconds: int) -> S3Store:
    """One for the process, which keeps its connections and a role's credentials."""
    config, client_options = cast(Any, (dict(access), dict(client)))
    retry: Any = {"max_retries": RETRIES, "retry_timeout": timedelta(seconds=seconds)}
    return S3Store.from_url(root, config=config, client_options=client_options, retry_config=retry)


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        if "NoSuchBucket" in str(error):  # a mistyped bucket must not pass for an empty one
            raise


def _raise_unless_missing(error: OSError) -> None:
    with _unless_missing():
        raise error


def _access(settings: Settings) -> dict[str, str]:
    """The settings, or else the standard variables."""
    variable = os.environ.get
    endpoint = settings.storage_endpoint or variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
    region = settings.storage_region or variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
    key = settings.storage_access_key or variable("AWS_ACCESS_KEY_ID")
    secret = settings.storage_secret_key or variable("AWS_SECRET_ACCESS_KEY")
    # Without keys a client asks the cloud's metadata service for a role's, which only AWS itself would take.
    if bool(key) != bool(secret) or (endpoint and not key):
        raise UsageError(
            "the storage needs keys: set storage_access_key and storage_secret_key,"
            " or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    access = {
        "aws_endpoint_url": endpoint and endpoint.rstrip("/"),
        "aws_region": region or "us-east-1",
        "aws_access_key_id": key,
        "aws_secret_access_key": secret,
    }
    return {name: value for name, value in access.items() if value}


def _cause(error: Exception) -> str:
    """The store's own code for a refusal, if it gave one, or else the message without its debug dump."""
    text = str(error)
    if refusal := re.search(r"<Code>(\w+)</Code>(?:\s*<Message>([^<]*))?", text):
        return ": ".join(filter(None, refusal.groups()))
    return " ".join(text.partition("\n\nDebug source")[0].split())
