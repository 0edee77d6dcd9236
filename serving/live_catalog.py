"""The catalogue of the present: what the tables have, with the stream's newer records on top."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from math import inf

import polars as pl

from feature_repo.items.recent import RecentRecords
from feature_repo.items.versions import versions_after
from feature_repo.online import OnlineStore
from feature_repo.online.store import batches
from serving.catalog import Catalog, Records, Totals
from slatewise import clock

STEP = 2000  # items in one patch, which a sell-out may have to wait for


class LiveCatalog:
    """`follow_stream` may run on a thread of its own, so that no slower work holds up a sell-out."""

    def __init__(self, catalog: Catalog, online: OnlineStore, warm: bool) -> None:
        self.current, self._recent, self._warm = catalog, RecentRecords(online), warm
        self._changing, self._due = threading.Lock(), inf  # when the first record that is dated ahead begins
        self.follow_stream()
        if warm:
            _ = self.current.index, self.current.least_shown

    def follow_stream(self) -> None:
        while self._step(()) >= STEP:
            pass
        if clock.now() >= self._due:
            self._due = inf
            self._patch(self._recent.item_ids)

    def follow_tables(self, records: Records | None, taken_in: int) -> None:
        """`records` are the tables', if they have changed. They have the stream's up to `taken_in`."""
        edited: list[str] = []
        if records:
            old, new = (one.frame.drop("valid_from") for one in (self.current.records, records))
            both = old.join(new, "item_id", "full", coalesce=True)
            differ = (pl.col(name).ne_missing(pl.col(f"{name}_right")) for name in ("available", "fields"))
            edited = both.filter(pl.any_horizontal(differ))["item_id"].sort().to_list()
        with self._changing:
            edited += self._recent.forget(taken_in)
            if records:
                edited += self._recent.item_ids
                self.current = self.current.patched(replace(records, edits=self.current.records.edits), [])
        self._patch(edited)

    def recount(self, counts: pl.DataFrame, now: int) -> None:
        totals = Totals.of(counts)
        with self._changing:
            catalog = self.current.recounted(totals, now)
            if self._warm:
                _ = catalog.least_shown
            self.current = catalog

    def _patch(self, item_ids: list[str]) -> None:
        for some in batches(dict.fromkeys(item_ids), STEP):
            self._step(some)

    def _step(self, item_ids: Iterable[str]) -> int:
        """Patch these, and those that the stream has news of. Returns the number of its records."""
        with self._changing:
            news = self._recent.read(STEP)
            if not (ids := list(dict.fromkeys([*item_ids, *news]))):
                return 0
            now, records = clock.now(), self.current.records
            edits, since = dict(records.edits), records.since
            for item_id, stored in zip(ids, records.stored(ids), strict=True):
                # An older record is in the tables already, or corrects the past and waits for them.
                newer = [
                    one for one in self._recent.of(item_id) if not stored or one.timestamp > stored.valid_from
                ]
                self._due = min([self._due, *(one.timestamp for one in newer if one.timestamp > now)])
                edits.pop(item_id, None)
                if versions := list(versions_after(stored, [one for one in newer if one.timestamp <= now])):
                    edits[item_id], since = versions, max(since, versions[-1].valid_from)
            self.current = self.current.patched(replace(records, edits=edits, since=since), ids)
            return len(news)
