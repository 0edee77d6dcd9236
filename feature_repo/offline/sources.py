"""What is derived from the log, as of the last materialization."""

import msgspec
import polars as pl

from feature_repo.offline.discards import Period, discarded
from feature_repo.offline.folders import Offline, open_offline
from slatewise.settings import Settings


class Manifest(msgspec.Struct, frozen=True):
    revision: str = ""  # changes when counts or item versions do
    catalog_revision: str = ""
    forgotten_until: int = 0  # tombstones written up to this time have been applied
    undone: tuple[str, ...] = ()  # the imports that have been taken out
    window: int = 0  # the attribution window by which clicks were joined
    vacuumed: int = 0


def read_manifest(offline: Offline) -> Manifest:
    return offline.read("manifest.json", Manifest, Manifest())


class Sources:
    def __init__(self, settings: Settings) -> None:
        self._offline = open_offline(settings)

    def manifest(self) -> Manifest:
        return read_manifest(self._offline)

    def catalog_revision(self) -> str:
        """Changes when item versions do."""
        return self.manifest().catalog_revision

    def discarded(self) -> list[Period]:
        return discarded(self._offline)

    def scan(self, name: str) -> pl.LazyFrame:
        """One version of a table, with the column `day`."""
        return self._offline.table(name).scan()
