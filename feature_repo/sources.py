"""The Parquet files behind the Feast views, as of the last materialization."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec
import polars as pl

from feature_repo import sql
from feature_repo.folder import Change, Folder, parts
from slatewise import clock
from slatewise.settings import Settings

VERSIONS = pl.Schema(
    {"item_id": pl.String, "valid_from": pl.Int64, "available": pl.Boolean, "fields": pl.String}
)
COUNTS = {"item_id": "VARCHAR", "minute": "BIGINT", "shown": "BIGINT", "clicks": "BIGINT"}
# `first_listed` is the time of the earliest list that held the item.
TOTALS = pl.Schema({"item_id": pl.String, "shown": pl.Int64, "clicks": pl.Int64, "first_listed": pl.Int64})
SUMS = "sum(shown)::BIGINT AS shown, sum(clicks)::BIGINT AS clicks"


class Manifest(msgspec.Struct, frozen=True):
    revision: str = ""
    catalog_revision: str = ""
    forgotten_until: int = 0  # tombstones laid up to this time have been applied
    window: int = 0  # the attribution window by which clicks were joined


class Sources:
    def __init__(self, settings: Settings) -> None:
        self._folder = Folder(settings)
        root = self._folder.sources
        self.manifest_file = root / "manifest.json"
        self.versions_file = root / "item_attributes.parquet"
        self.totals_file = root / "item_totals.parquet"
        self.attribute_rates_file = root / "attribute_click_rates.parquet"
        self.item_rates_folder = root / "item_click_rates"
        self.contexts_folder = root / "display_context_history"

    def manifest(self) -> Manifest:
        if not self.manifest_file.exists():
            return Manifest()
        return msgspec.json.decode(self.manifest_file.read_bytes(), type=Manifest)

    def catalog_revision(self) -> str:
        """Changes when item versions do."""
        return self.manifest().catalog_revision

    def item_versions(self) -> pl.DataFrame:
        """Every state of every item, by item and time. `fields` is JSON."""
        with self._folder.reading():
            return read_table(self.versions_file, VERSIONS)

    def item_counts(self, since: int) -> Iterator[pl.DataFrame]:
        """Each item's sums before the whole minute `since`, as minute 0, then its counts minute by minute."""
        since -= since % clock.MINUTE
        with sql.database() as db:
            with self._folder.reading():
                db.register("totals", read_table(self.totals_file, TOTALS))
                later = f"FROM {sql.scan(parts(self.item_rates_folder), COUNTS)} WHERE minute >= {since:d}"
                before = db.sql(f"""
                    SELECT item_id, 0::BIGINT AS minute, {SUMS} FROM (
                        SELECT item_id, shown, clicks FROM totals
                        UNION ALL SELECT item_id, -shown, -clicks {later}
                    ) GROUP BY item_id ORDER BY item_id""").pl()
                ordered = f"SELECT item_id, minute, {SUMS} {later} GROUP BY ALL ORDER BY minute, item_id"
                frames = map(pl.DataFrame, db.execute(ordered).to_arrow_reader(1_000_000))
                first = list(islice(frames, 1))  # the sort has now read the files
            yield before
            yield from chain(first, frames)

    def action_counts(self, since: int) -> Iterator[pl.DataFrame]:
        """As `item_counts`, with the columns `item_id`, `minute`, `action` and `count`."""
        return iter(())


def read_table(path: Path, schema: pl.Schema, change: Change | None = None) -> pl.DataFrame:
    """Empty if the file is missing, or is to be removed by the change."""
    if not (change.keeps(path) if change else path.exists()):
        return schema.to_frame()
    return pl.read_parquet(path, columns=list(schema), glob=False, hive_partitioning=False)


def as_timestamp(microseconds: pl.Expr) -> pl.Expr:
    """The column by which Feast joins."""
    return microseconds.cast(pl.Datetime("us", "UTC")).alias("event_timestamp")
