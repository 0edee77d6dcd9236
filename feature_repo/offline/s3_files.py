"""Lets DuckDB read Parquet from the object store. Its own extension for that is a download."""

from datetime import datetime
from typing import Any

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from slatewise import clock
from slatewise.storage import Storage, StorageError

PREFIX = "storage://"


class Objects(AbstractFileSystem):  # type: ignore[misc]
    """Immutable objects, of the `sizes` given by path."""

    protocol, cachable = PREFIX.removesuffix("://"), False

    def __init__(self, storage: Storage) -> None:
        super().__init__()
        self._storage = storage
        self.sizes: dict[str, int] = {}
        self.failure: StorageError | None = None  # DuckDB passes on only a traceback as text

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "size": self.sizes[path.removeprefix(PREFIX)], "type": "file"}

    def modified(self, path: str) -> datetime:
        return clock.to_datetime(0)

    def open(self, path: str, *_: Any, **__: Any) -> AbstractBufferedFile:
        return AbstractBufferedFile(self, path, cache_type="none", size=self.info(path)["size"])

    def cat_file(self, path: str, start: int, end: int) -> bytes:
        try:
            return self._storage.get_range(path.removeprefix(PREFIX), start, end)
        except StorageError as error:
            self.failure = error
            raise
