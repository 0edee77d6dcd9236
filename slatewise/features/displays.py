"""The items of many lists, clicks and actions laid end to end, so that all are looked up at once."""

from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np

from slatewise.events import Fields
from slatewise.features.catalog import Catalog, Rows
from slatewise.features.schema import Ints
from slatewise.slate import CONTEXT_SIZE, ClickContext, Slate


class Displays:
    """Runs of items, each run shown at one time. Adding some returns where they are among the items."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._names = catalog, catalog.schema.item.names
        self._item_ids: list[str] = []
        self._lengths: list[int] = []
        self._timestamps: list[int] = []
        self._own: dict[int, Fields] = {}  # of the items that were shown with fields of their own

    def add_lists(
        self, slates: Sequence[Slate], items: list[list[str]], fields: list[list[Fields] | None]
    ) -> Ints:
        """Returns the start of each list's items, and the end of the last."""
        if per_display := self._catalog.schema.per_display:
            fields = [_with_shared(per_display, *one) for one in zip(slates, items, fields, strict=True)]
        return np.array(self._add(items, [slate.requested_at for slate in slates], fields), np.int64)

    def add_items(self, item_ids: list[str], timestamps: list[int]) -> slice:
        start = len(self._item_ids)
        self._item_ids += item_ids
        self._lengths += [1] * len(item_ids)
        self._timestamps += timestamps
        return slice(start, len(self._item_ids))

    def add_clicks(self, clicks: Sequence[ClickContext], contexts: bool) -> slice:
        timestamps = [click.shown_at for click in clicks]
        if contexts:
            runs = [[click.item_id, *click.context] for click in clicks]
            starts = self._add(runs, timestamps, [click.item_fields for click in clicks])
            return slice(starts[0], starts[-1])
        added = self.add_items([click.item_id for click in clicks], timestamps)
        self._own |= {
            at: own for at, click in enumerate(clicks, added.start) if (own := click.clicked_fields)
        }
        return added

    def look_up(self) -> tuple[Rows, Ints]:
        """The distinct rows, and the row of each item that was added."""
        timestamps = np.array(self._timestamps, np.int64).repeat(self._lengths)
        return self._catalog.rows(self._item_ids, timestamps, self._own.items())

    def _add(
        self, runs: list[list[str]], timestamps: list[int], fields: list[list[Fields] | None]
    ) -> list[int]:
        lengths = list(map(len, runs))
        starts = list(accumulate(lengths, initial=len(self._item_ids)))
        for run, start, own in zip(runs, starts, fields, strict=False):
            self._item_ids += run
            if own and not self._names.isdisjoint(chain.from_iterable(own)):
                self._own.update(enumerate(own, start))
        self._lengths += lengths
        self._timestamps += timestamps
        return starts


def click_columns(clicks: Sequence[ClickContext], row_of: Ints, contexts: bool) -> tuple[Ints, Ints]:
    """The clicks' rows and positions as in Examples, given the rows of what `add_clicks` added."""
    if not contexts:
        return row_of[:, None], np.array([click.position for click in clicks], np.int32)[:, None]
    filled = np.arange(1 + CONTEXT_SIZE) <= np.array([len(click.context) for click in clicks])[:, None]
    rows, positions = np.zeros((2, *filled.shape), np.int32)
    rows[filled] = row_of
    positions[filled] = [at for click in clicks for at in (click.position, *click.context_positions)]
    return rows, positions


def _with_shared(
    names: list[str], slate: Slate, items: list[str], fields: list[Fields] | None
) -> list[Fields] | None:
    """A table with a row per item repeats the request's fields on each row. A live list has them once."""
    if shared := slate.fields and {name: slate.fields[name] for name in names if name in slate.fields}:
        return [shared | own if own else shared for own in fields or [{}] * len(items)]
    return fields
