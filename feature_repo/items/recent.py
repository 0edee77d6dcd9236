"""Item records on their way from the stream to the tables, where serving can see them at once.

The stream writes them to the online store, and the materialization that has taken them in removes them. The
tables stay the truth: a record that is missed here has its effect a materialization later.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from feature_repo.online import OnlineStore, StoreUnavailable
from feature_repo.online.backend import ViewRow
from feature_repo.online.store import batches
from slatewise.events import ItemRecord

VIEW = (
    "recent_item_records"  # a row for each batch; the header has how far the tables have them, by this name
)
PAGE = 8  # rows
MAX_ITEMS = 100_000  # whose records a reader holds; of any others it takes only withdrawals

_decode = msgspec.json.Decoder(list[ItemRecord]).decode


def publish(online: OnlineStore, records: Sequence[ItemRecord]) -> None:
    """Call once they are in the log."""
    online.update_header()
    for batch in batches(records):
        online.write_view(VIEW, [ViewRow(os.urandom(12), 0, msgspec.json.encode(batch))])


@contextmanager
def taking_in(online: OnlineStore) -> Iterator[None]:
    """The caller brings the tables up to date with the log, also while the store is away."""
    last = 0
    with suppress(StoreUnavailable):
        while (page := online.view_changes(VIEW, last, PAGE))[0]:
            last = page[1]
    yield
    if last:
        with suppress(StoreUnavailable):
            online.update_header(**{VIEW: str(last)})
            online.trim_view(
                VIEW, last - 1
            )  # the last keeps the sequence rising, whatever the writers' clocks


def taken_in(online: OnlineStore) -> int:
    """The tables, if read after this call, have the records up to this number in the sequence."""
    with suppress(StoreUnavailable):
        return int(online.snapshot().header.get(VIEW, 0))
    return 0


class RecentRecords:
    def __init__(self, online: OnlineStore) -> None:
        self._online = online
        self._cursor = self._forgotten = taken_in(online)
        self._by_item: dict[str, list[tuple[int, ItemRecord]]] = {}

    @property
    def item_ids(self) -> list[str]:
        return list(self._by_item)

    def of(self, item_id: str) -> list[ItemRecord]:
        """In order of arrival."""
        return [record for _, record in self._by_item.get(item_id, ())]

    def read(self, enough: int) -> list[str]:
        """Take all that are new, or else enough of them, if the store answers. Returns their items."""
        item_ids: list[str] = []
        with suppress(StoreUnavailable):
            while len(item_ids) < enough and (page := self._online.view_changes(VIEW, self._cursor, PAGE))[0]:
                values, self._cursor = page
                item_ids += (
                    record.item_id for value in values for record in _decode(value) if self._hold(record)
                )
        return item_ids

    def forget(self, until: int) -> list[str]:
        """Let go of those that `taken_in` has vouched for. Returns their items."""
        if until <= self._forgotten:
            return []
        self._forgotten, item_ids = until, [item for item, own in self._by_item.items() if own[0][0] <= until]
        for item_id in item_ids:
            if kept := [entry for entry in self._by_item.pop(item_id) if entry[0] > until]:
                self._by_item[item_id] = kept
        return item_ids

    def _hold(self, record: ItemRecord) -> bool:
        if record.item_id not in self._by_item and len(self._by_item) >= MAX_ITEMS:
            if record.available is not False:
                return False
            record = msgspec.structs.replace(record, fields={})
        self._by_item.setdefault(record.item_id, []).append((self._cursor, record))
        return True
