"""Everyone's decayed counts as a Feast view with a row for each item, and serving's reader of it.

A row stays right until its item's counts change, or the weights of all do: when counts age, or days are ruled
out. So each row names its weights, and new weights have every row written again.
"""

import logging
from collections.abc import Collection

import msgspec
import polars as pl

from feature_repo.items.counts import Counts, Span, bad_days
from feature_repo.items.outages import NEVER
from feature_repo.offline.sources import Sources
from feature_repo.online import OnlineStore, StoreUnavailable, open_online
from slatewise import clock
from slatewise.features.timeline import Period
from slatewise.settings import Settings

VIEW = "item_counts"
# Three lists of one length. A `minute` of 0 has the sum of all before the row was written.
_LISTS = {"minute": pl.Int64(), "action": pl.String(), "count": pl.Float64()}
SCHEMA = pl.Schema(
    {"item_id": pl.String(), "weights": pl.String()} | {name: pl.List(kind) for name, kind in _LISTS.items()}
)


class Written(msgspec.Struct, frozen=True):
    """What the rows stand for. The online store's header has it once they are all written."""

    revision: str = ""  # of the tables; empty while the rows lag behind them
    bad_days: list[Span] = []
    weights: str = ""
    expires: int = NEVER  # when those weights change

    @classmethod
    def now(cls, settings: Settings) -> Written:
        revision, bad = Sources(settings).manifest().revision, bad_days(settings)
        return cls(revision, bad, *Counts(settings).weights(clock.now()))

    @classmethod
    def read(cls, online: OnlineStore) -> Written:
        return msgspec.json.decode(online.snapshot().header.get(VIEW, "{}"), type=cls)

    def save(self, online: OnlineStore) -> None:
        online.update_header(**{VIEW: msgspec.json.encode(self).decode()})

    def is_current(self, settings: Settings) -> bool:
        stands_for = Sources(settings).manifest().revision, bad_days(settings)
        return (self.revision, self.bad_days) == stands_for and clock.now() < self.expires


def rows(settings: Settings, item_ids: Collection[str] | None) -> pl.DataFrame:
    """Of the items that have counts."""
    counts, now = Counts(settings, item_ids), clock.now()
    _, opening, steps = next(counts.periods(now))
    frames = [opening.with_columns(minute=0), *steps]
    entries = pl.concat(frame.select("item_id", *_LISTS).cast(pl.Schema(_LISTS)) for frame in frames)
    by_item = entries.group_by("item_id").agg(*_LISTS)
    return by_item.with_columns(weights=pl.lit(counts.weights(now)[0])).select(SCHEMA.names())


class CountRows:
    """The tables stand in while the rows lag behind them, or the store is away or lost."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._online = settings, open_online(settings)
        self._frame, self._cursor, self._written = SCHEMA.to_frame(), 0, Written()

    def refresh(self) -> str:
        """Patch the rows. Returns the revision of the tables that `periods` now stands for."""
        try:
            if self._online.lost():
                self._frame, self._cursor, self._written = SCHEMA.to_frame(), 0, Written()
            elif (written := Written.read(self._online)) != self._written:
                changed, self._cursor = self._online.changes(VIEW, SCHEMA, self._cursor)
                patched = pl.concat([self._frame, changed]).unique("item_id", keep="last")
                self._frame, self._written = patched.drop_nulls("weights"), written
        except StoreUnavailable as error:
            logging.getLogger(__name__).debug("reading counts from the tables: %s", error)
            self._written = Written()
        return self._written.revision or Sources(self._settings).manifest().revision

    def periods(self, now: int) -> list[Period]:
        """As `Counts.periods`, for the present."""
        written, start = self._written, now - now % clock.MINUTE
        if not (
            written.revision
            and written.expires == NEVER
            and written.bad_days == bad_days(self._settings)
            and self._frame["weights"].eq(written.weights).all()
        ):
            return list(Counts(self._settings).periods(now))
        entries = self._frame.drop("weights").explode(*_LISTS)
        before = entries.filter(pl.col("minute") < start, pl.col("count") > 0)
        opening = before.group_by("item_id", "action").agg(pl.sum("count")).sort("item_id", "action")
        keys = "minute", "item_id", "action"
        steps = entries.filter(pl.col("minute") >= start).select(*keys, "count").sort(keys)
        return [Period(start, opening, [steps] if steps.height else [])]
