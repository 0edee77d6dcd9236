"""Validates an import's rows a batch at a time, on every core where there are many."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import batched
from typing import NamedTuple

from msgspec import msgpack

from feature_repo.offline.changes import first_kept_day
from feature_repo.offline.event_rows import DATED_KINDS, batches
from feature_repo.offline.tombstones import Tombstones
from slatewise import clock
from slatewise.errors import InvalidEvent
from slatewise.messages import parse
from slatewise.settings import Settings
from slatewise.shards import map_shards
from streaming.files import Row
from streaming.importing.rejects import Rejects
from streaming.importing.staged import Part, PartWriter

AT_ONCE = 1000  # events that exist as objects, so that they stay in the processor's cache


class Checked(NamedTuple):
    part: Part  # the valid events
    dropped: Counter[str]
    reasons: dict[int, str]  # why messages are invalid, by their index in the batch


def check_rows(settings: Settings, rows: Iterable[Row], rejects: Rejects) -> Iterator[Checked]:
    waiting = deque[list[Row]]()

    def messages() -> Iterator[tuple[int, bytes]]:
        first = 0
        for batch in batches((row, _size(row)) for row in rows):
            waiting.append(batch)
            yield first, msgpack.encode([row.message or b"" for row in batch])  # far quicker than pickle
            first += len(batch)

    work = partial(_check, settings, clock.now(), first_kept_day(settings) * clock.DAY)
    for checked in map_shards(settings, work, messages()):
        batch = waiting.popleft()
        for at, reason in checked.reasons.items():
            row = batch[at]
            rejects.add(row.origin, row.problem or reason, row.raw, row.mapping)
        yield checked


def _check(settings: Settings, arrival: int, horizon: int, batch: tuple[int, bytes]) -> Checked:
    """`batch` has the place of its first message, and the messages."""
    (first, messages), tombstones = batch, Tombstones(settings)
    valid, dropped, reasons = PartWriter(first), Counter[str](), {}
    for some in batched(enumerate(msgpack.decode(messages), first), AT_ONCE, strict=False):
        events = []
        for at, message in some:
            try:
                event = parse(message, arrival=arrival, sequence=at, first_position=settings.first_position)
            except InvalidEvent as reason:
                reasons[at - first] = str(reason)
                continue
            if tombstones.by_hash and tombstones.covers(event):
                dropped["forgotten"] += 1
            elif event.timestamp < horizon and event.__struct_config__.tag in DATED_KINDS:
                dropped["expired"] += 1
            else:
                events.append(event)
        valid.add(events)
    return Checked(valid.finish(), dropped, reasons)


def _size(row: Row) -> int:
    """A translated row holds its original too, which many rows share if it is long."""
    size = len(row.raw)
    if row.message and row.message is not row.raw:
        size = max(len(row.message), min(size, 4096))
    return size if size > 64 else 64
