"""The items that a request may name or be given: those with a record, and those that were shown."""

from collections.abc import Sequence
from functools import cached_property
from itertools import repeat

import msgspec
import numpy as np
import polars as pl

from feature_repo.items.counting import total
from serving.field_index import Columns, FieldIndex
from serving.filter import Condition, Mask
from slatewise import clock
from slatewise.events import CLICK, DISPLAY
from slatewise.features.rates import smoothed_rate
from slatewise.features.schema import Floats, Ints

CHUNK = 20_000  # items per step of a refresh; a request cannot interrupt a single call into a library
FIRST_GUESS = 0.05  # the click rate before anything was shown


class Records:
    """Each item's record at one time. All hold from `since` until `expires`, when one dated ahead begins."""

    def __init__(self, frame: pl.DataFrame, expires: float) -> None:
        self.frame, self.expires = frame, expires
        self.since: int = frame.select(pl.max("valid_from")).item() or 0

    @cached_property
    def columns(self) -> Columns:
        texts = (text for part in self.frame.iter_slices(CHUNK) for text in part["fields"].to_list())
        return Columns.read(enumerate(map(msgspec.json.decode, texts)))


class Catalog:
    """A row per item, those with a record first. Arrays end with one more row, -1, for any unknown item."""

    def __init__(self, records: Records, counts: pl.DataFrame, now: int) -> None:
        """`counts` has the columns `item_id`, `action` and `count`."""
        self.records = records
        totals = counts.group_by("item_id").agg(shown=total(DISPLAY), clicks=total(CLICK))
        items = records.frame.select("item_id", "available").join(
            totals.filter(pl.col("shown") > 0).sort("item_id"),
            "item_id",
            "full",
            coalesce=True,
            maintain_order="left_right",
        )
        self.ids: list[str] = []
        self._rows: dict[str, int] = {}
        for part in items.iter_slices(CHUNK):
            ids = part["item_id"].to_list()
            self._rows.update(zip(ids, range(len(self.ids), len(self.ids) + len(ids)), strict=True))
            self.ids += ids
        self.available: Mask = np.append(items["available"].fill_null(True).to_numpy(), True)
        # Records that only withdraw items are no catalogue.
        self.recommendable: Mask = items["available"].fill_null(not items["available"].any()).to_numpy()
        self.shown: Floats = np.append(items["shown"].fill_null(0).to_numpy(), 0)
        clicks = np.append(items["clicks"].fill_null(0).to_numpy(), 0)
        overall = smoothed_rate(clicks.sum(), self.shown.sum(), FIRST_GUESS)
        self.click_rate: Floats = smoothed_rate(clicks, self.shown, overall).astype(np.float32)
        self.actions: list[str] = counts["action"].unique().to_list()
        self._seed = now // clock.SECOND

    def rows(self, item_ids: Sequence[str]) -> Ints:
        return np.fromiter(map(self._rows.get, item_ids, repeat(-1)), np.int64, len(item_ids))

    def names(self, rows: Ints) -> list[str]:
        return [self.ids[row] for row in rows.tolist()]

    def qualifying(self, conditions: Sequence[Condition]) -> Mask:
        """The available rows that meet the conditions. The caller may change the mask."""
        return self.available & self.index.matching(conditions) if conditions else self.available.copy()

    @cached_property
    def index(self) -> FieldIndex:
        return FieldIndex(self.records.columns, len(self.available))

    @cached_property
    def least_shown(self) -> Ints:
        """All rows, least shown first, and ties in an order that changes with each refresh."""
        return np.argsort(self.shown[:-1] + np.random.default_rng(self._seed).random(len(self.ids)))
