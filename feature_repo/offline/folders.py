"""What is where in the offline store: the tables, the landing area, the outbox and a few small files."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
import polars as pl
import pyarrow as pa

from feature_repo.items.counting import TABLES as COUNT_TABLES
from feature_repo.offline.event_rows import EVENT_TABLES
from feature_repo.offline.migration import FORMAT, migrate
from feature_repo.offline.parts import encode_part
from feature_repo.offline.tables import File, Table
from slatewise import clock
from slatewise.errors import check_format
from slatewise.settings import Settings
from slatewise.storage import Storage

_FORMAT_FILE = "offline/format"  # where every release looks for it
_STATE = {"item_id": pl.String(), "valid_from": pl.Int64(), "available": pl.Boolean(), "fields": pl.String()}
DERIVED_TABLES = COUNT_TABLES | {
    "item_versions": pl.Schema(_STATE | {"written_at": pl.Int64()}),
    # Each item's newest version, the time of its newest record, and whether any of its records was undated.
    "items": pl.Schema(_STATE | {"recorded_at": pl.Int64(), "undated": pl.Boolean()}),
}
SCHEMAS = EVENT_TABLES | DERIVED_TABLES


def open_offline(settings: Settings) -> Offline:
    """The store, once a home of an earlier release has been migrated."""
    migrate(settings)
    return Offline(settings)


class Offline:
    """Making one asks nothing of the storage."""

    def __init__(self, settings: Settings, *, sole_writer: bool = False) -> None:
        """A `sole_writer` opens each table once, since nobody else changes it."""
        self.settings, self.storage = settings, Storage(settings)
        self._created = False
        self._opened: dict[str, Table] | None = {} if sole_writer else None

    def create(self) -> None:
        """Call before writing."""
        if not self._created:
            if (found := self.storage.get(_FORMAT_FILE)) is None:
                self.storage.put(_FORMAT_FILE, b"%d\n" % FORMAT)
            check_format(f"the log in {self.storage.root}", int(found or FORMAT), FORMAT)
            self._created = True

    def read[T](self, name: str, kind: type[T], default: T) -> T:
        content = self.storage.get(f"tables/_{name}")
        return default if content is None else msgspec.json.decode(content, type=kind)

    def write(self, name: str, value: object) -> None:
        self.storage.put(f"tables/_{name}", msgspec.json.encode(value))

    def table(self, name: str) -> Table:
        opened = {} if self._opened is None else self._opened
        if name not in opened:
            opened[name] = Table(self.storage, f"tables/{name}", SCHEMAS[name])
        return opened[name]

    def put(self, folder: str, rows: pa.Table) -> str:
        """Add a part to a folder, durably. Returns its path."""
        path = f"tables/_{folder}/{clock.now()}-{os.urandom(8).hex()}-{len(rows)}.parquet"
        self.storage.put(path, encode_part(rows))
        return path

    def parts(self, folder: str) -> list[File]:
        """Oldest first."""
        return [
            File(
                path,
                0,
                int(rows) if (rows := path.rpartition("-")[2].partition(".")[0]).isdigit() else 0,
                size,
            )
            for path, size, _ in self.storage.list(f"tables/_{folder}")
        ]

    def note(self, name: str, rows: pl.DataFrame) -> None:
        """Put work in the outbox, before making the change that calls for it."""
        if rows.height:
            self.put(f"outbox/{name}", rows.to_arrow())

    @contextmanager
    def notes(self, name: str, **columns: type[pl.DataType]) -> Iterator[pl.DataFrame]:
        """The work noted under a name. It stays in the outbox if the block fails."""
        paths = [part.path for part in self.parts(f"outbox/{name}")]
        found = (pl.read_parquet(self.storage.get(path) or b"") for path in paths)
        yield pl.concat([pl.DataFrame(schema=columns), *found], how="vertical_relaxed").unique()
        self.storage.delete(*paths)

    def sweep(self) -> None:
        """Delete what killed writers left. One that was only paused fails at its rename, and writes again."""
        root = self.settings.home / "tables"
        for file in *root.glob("_landing/.*.tmp"), *root.glob("_outbox/*/.*.tmp"):
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < time.time() - 60:
                    file.unlink()
