"""The Parquet files behind the Feast views, as of the last materialization."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec
import polars as pl

from feature_repo import sql
from feature_repo.counting import TABLES, total
from feature_repo.folder import Change, Folder, parts
from slatewise import clock
from slatewise.events import CLICK, DISPLAY
from slatewise.settings import Settings

VERSIONS = pl.Schema(
    {"item_id": pl.String, "valid_from": pl.Int64, "available": pl.Boolean, "fields": pl.String}
)
COUNTS = {"item_id": "VARCHAR", "minute": "BIGINT", "shown": "BIGINT", "clicks": "BIGINT"}
# `first_listed` is the time of the earliest list that held the item.
TOTALS = pl.Schema({"item_id": pl.String, "shown": pl.Int64, "clicks": pl.Int64, "first_listed": pl.Int64})
ACTION_COUNTS = {"item_id": "VARCHAR", "minute": "BIGINT", "action": "VARCHAR", "count": "BIGINT"}
ACTION_TOTALS = pl.Schema({"item_id": pl.String, "action": pl.String, "count": pl.Int64})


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
        self.action_totals_file = root / "action_totals.parquet"
        self.action_counts_folder = root / "action_counts"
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

    def discarded(self) -> list[tuple[int, int]]:
        return []

    def scan(self, name: str) -> pl.LazyFrame:
        """A table that is derived from the log."""
        if name == "item_versions":
            written = self.versions_file.stat().st_mtime_ns if self.versions_file.exists() else 0
            return self.item_versions().lazy().with_columns(written_at=pl.lit(written, pl.Int64))
        with self._folder.reading():
            found = [TABLES["minute_counts"].to_frame().drop("origin")]
            for part in parts(self.item_rates_folder):
                wide = pl.read_parquet(part, glob=False).rename({"shown": DISPLAY, "clicks": CLICK})
                found.append(
                    wide.unpivot(index=["item_id", "minute"], variable_name="action", value_name="count")
                )
            found += [pl.read_parquet(part, glob=False) for part in parts(self.action_counts_folder)]
        rows = pl.concat(found).lazy().with_columns(origin="minute")
        if name == "traffic":
            return rows.group_by("minute").agg(
                shown=total(DISPLAY), clicks=total(CLICK), events=pl.sum("count")
            )
        if name == "day_counts":
            return rows.with_columns(pl.col("minute", "origin") // clock.DAY * clock.DAY)
        return rows if name == "minute_counts" else TABLES[name].to_frame().lazy()

    def item_counts(self, since: int) -> Iterator[pl.DataFrame]:
        """Each item's sums before the whole minute `since`, as minute 0, then its counts minute by minute."""
        return self._counts(
            since, self.totals_file, TOTALS, self.item_rates_folder, COUNTS, ["shown", "clicks"]
        )

    def action_counts(self, since: int) -> Iterator[pl.DataFrame]:
        """As `item_counts`, with the columns `item_id`, `minute`, `action` and `count`, and no clicks."""
        totals, folder = self.action_totals_file, self.action_counts_folder
        return self._counts(since, totals, ACTION_TOTALS, folder, ACTION_COUNTS, ["count"])

    def _counts(
        self,
        since: int,
        totals: Path,
        schema: pl.Schema,
        folder: Path,
        columns: dict[str, str],
        counts: list[str],
    ) -> Iterator[pl.DataFrame]:
        since -= since % clock.MINUTE
        keys = ", ".join(name for name in columns if name not in (*counts, "minute"))
        with sql.database() as db:
            with self._folder.reading():
                db.register("totals", read_table(totals, schema))
                later = f"FROM {sql.scan(parts(folder), columns)} WHERE minute >= {since:d}"
                before = db.sql(f"""
                    SELECT {keys}, 0::BIGINT AS minute, {sums(counts)} FROM (
                        SELECT {keys}, {", ".join(counts)} FROM totals
                        UNION ALL SELECT {keys}, -{", -".join(counts)} {later}
                    ) GROUP BY {keys} ORDER BY {keys}""").pl()
                ordered = (
                    f"SELECT {keys}, minute, {sums(counts)} {later} GROUP BY ALL ORDER BY minute, {keys}"
                )
                frames = map(pl.DataFrame, db.execute(ordered).to_arrow_reader(1_000_000))
                first = list(islice(frames, 1))  # the sort has now read the files
            for frame in chain([before], first, frames):
                yield frame.select(*columns)


def sums(counts: list[str]) -> str:
    return ", ".join(f"sum({name})::BIGINT AS {name}" for name in counts)


def read_table(path: Path, schema: pl.Schema, change: Change | None = None) -> pl.DataFrame:
    """Empty if the file is missing, or is to be removed by the change."""
    if not (change.keeps(path) if change else path.exists()):
        return schema.to_frame()
    return pl.read_parquet(path, columns=list(schema), glob=False, hive_partitioning=False)


def as_timestamp(microseconds: pl.Expr) -> pl.Expr:
    """The column by which Feast joins."""
    return microseconds.cast(pl.Datetime("us", "UTC")).alias("event_timestamp")
