"""Counts and stores one shard of an import's events.

They are first sorted by user, next to what the log has of the same lists. That tells exactly what is new,
and a user's row is written once however their events were spread over the files.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from feature_repo.offline import sql
from feature_repo.offline.buckets import in_buckets
from feature_repo.offline.event_rows import EVENT, IS_UNNAMED_CLICK, TYPES, batches, decode
from feature_repo.offline.folders import open_offline
from feature_repo.offline.snapshot import read
from slatewise import records
from slatewise.events import CLICK, Event, Record
from slatewise.settings import Settings
from slatewise.shards import Shard
from slatewise.slate import canonical
from streaming.importing.staged import BY_DIGEST, KEYS, read_pieces

PLURALS = {
    "impression": "impressions",
    "click": "clicks",
    "action": "actions",
    "identify": "identifies",
    "answer": "answers",
    "item": "items",
    "user": "users",
}

_COPIES_AMONG = 16  # the first events of a group, so that an endless list takes no more memory
_Sized = tuple[Event, int]
_KEYS = sql.names([*KEYS, "bucket"])
# `alike` groups the rows that may repeat each other, of which the log's come first. A click that names no
# list is stored as an action, and counted as a click.
_BESIDE_THE_LOG = f"""
    SELECT hash(kind, id, impression_id, if(kind = 'click', item_id, ''),
            if(kind IN {sql.listed(BY_DIGEST)}, digest, 0)) AS alike,
        if({IS_UNNAMED_CLICK}, '{CLICK}', kind), new, event
    FROM (
        SELECT {_KEYS}, encode({EVENT}) AS event, arrival AS place, false AS new
        FROM known SEMI JOIN incoming USING (id, impression_id)
        UNION ALL SELECT {_KEYS}, event, place, true FROM incoming)
    ORDER BY kind = 'item', bucket, id, impression_id, alike, new, place"""


def load_shard(
    settings: Settings, import_id: str | None, days: set[int], content: tuple[Shard, list[bytes]]
) -> Counter[str]:
    """Without an `import_id` the events are only counted."""
    from feature_repo.users.ingest import Ingest  # slow to import, which would hold up the reading

    (shard, pieces), counts = content, Counter[str]()
    ingest = Ingest(settings, import_id) if import_id else None

    def beside_the_log(db: sql.Database) -> Iterator[Any]:
        sql.load(db, "incoming", read_pieces(pieces))
        db.execute(f"CREATE VIEW known AS FROM log WHERE {in_buckets(shard)}")
        return sql.rows(db, _BESIDE_THE_LOG)

    for events in batches(_counted(read(open_offline(settings), beside_the_log, days), counts)):
        if ingest:
            ingest.write(events)
    return counts


def _counted(rows: Iterable[Any], counts: Counter[str]) -> Iterator[_Sized]:
    """The events to write, duplicates too: an interrupted import may have logged one and not folded it."""
    for alike in map(itemgetter(1), groupby(rows, itemgetter(0))):
        _, kind, new, encoded = first = next(alike)
        if second := next(alike, None):
            count = _counted_records if kind in TYPES["records"] else _counted_repeats
            yield from count(chain([first, second], alike), kind, counts)
        elif new:
            counts[PLURALS[kind]] += 1
            yield decode(encoded), len(encoded)


def _counted_repeats(rows: Iterable[Any], kind: str, counts: Counter[str]) -> Iterator[_Sized]:
    """Only a list's later messages can add to the first. Of exact copies in the files, one is written."""
    shown, written = set[str](), list[bytes]()
    for earlier, (_, _, new, encoded) in enumerate(rows):
        if encoded in written:
            counts["duplicates"] += 1
            continue
        items = getattr(event := decode(encoded), "items", ())
        if new:
            repeat = "duplicates" if shown.issuperset(items) else "extended"
            counts[repeat if earlier else PLURALS[kind]] += 1
            if len(written) < _COPIES_AMONG:
                written.append(encoded)
            yield event, len(encoded)
        shown.update(items)


def _counted_records(alike: Iterable[Any], kind: str, counts: Counter[str]) -> Iterator[_Sized]:
    """One id's records. Undated ones come with a new time, so they are known by what they say and do."""
    rows = list(alike)
    logged = [decode(encoded) for _, _, new, encoded in rows if not new]
    incoming = sorted(
        (decode(encoded) for _, _, new, encoded in rows if new), key=lambda record: record.sequence or 0
    )
    said = {_content(record) for record in logged}
    dated = [record for record in incoming if record.sequence is None]
    repeated = all(_content(record) in said for record in incoming if record.sequence is not None)
    replayed: list[Any] = []
    if repeated and incoming != dated and _outcome(logged + incoming) == _outcome(logged + dated):
        counts["duplicates"] += len(incoming) - len(dated)
        replayed, incoming = logged, dated  # the logged ones are written in their place
    previous = None
    for record in incoming:
        content = _content(record)
        duplicate = content == previous or (record.sequence is None and content in said)
        counts["duplicates" if duplicate else PLURALS[kind]] += 1
        said.add(content)
        previous = content
    size = sum(len(row[-1]) for row in rows) // len(rows)
    yield from ((record, size) for record in replayed + incoming)


def _content(record: Record) -> bytes:
    return canonical(record if record.sequence is None else replace(record, timestamp=0, sequence=0))


def _outcome(own: list[Record]) -> bytes:
    stamps: dict[str, records.Stamp] = {}
    available = None
    for record in records.in_effect_order(own):
        records.apply(stamps, record)
        available = available if (said := getattr(record, "available", None)) is None else said
    return canonical([available, records.attributes(stamps)])
