"""Counts and stores one shard of an import's events.

They are first sorted by user, next to what the log has of the same lists. That tells exactly what is new,
and a user's row is written once however their events were spread over the files.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from feature_repo.offline import sql
from feature_repo.offline.buckets import in_buckets
from feature_repo.offline.event_rows import EVENT, batches, decode
from feature_repo.offline.folders import open_offline
from feature_repo.offline.snapshot import read
from slatewise import records
from slatewise.events import Click, Event, Record
from slatewise.messages import message_type
from slatewise.settings import Settings
from slatewise.shards import Shard
from slatewise.slate import canonical
from streaming.importing.staged import read_pieces

PLURALS = {"click": "clicks", "action": "actions", "identify": "identifies", "answer": "answers"}

_COPIES_AMONG = 16  # the first events of a list, so that an endless one takes no more memory
_Sized = tuple[Event, int]
# The first two columns group the rows that may repeat each other. In a group, the log's come first.
_BESIDE_THE_LOG = f"""
    SELECT family, hash(id, impression_id, copy), new, event FROM (
        SELECT *, if(kind = 'click', 'impression', kind) AS family,
            if(kind IN ('action', 'identify', 'answer'), digest, 0) AS copy
        FROM (
            SELECT kind, id, impression_id, digest, encode({EVENT}) AS event, arrival AS place, false AS new
            FROM known SEMI JOIN incoming USING (id, impression_id)
            UNION ALL SELECT kind, id, impression_id, digest, event, place, true FROM incoming))
    ORDER BY kind = 'item', id, impression_id, family, copy, new, place"""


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
    for kind, same in groupby(rows, itemgetter(0)):
        if kind == "impression":
            yield from _counted_lists(same, counts)
            continue
        for _, own in groupby(same, itemgetter(1)):
            if kind in ("item", "user"):
                yield from _counted_records(list(own), f"{kind}s", counts)
                continue
            for copies_before, (_, _, new, encoded) in enumerate(own):
                if new:
                    event = decode(encoded)
                    counts["duplicates" if copies_before else PLURALS[message_type(event)]] += 1
                    yield event, len(encoded)


def _counted_lists(rows: Iterable[Any], counts: Counter[str]) -> Iterator[_Sized]:
    """Impressions and clicks, by list. Of exact copies in the files, which are common, one is written."""
    current = None
    for _, key, new, encoded in rows:
        if key != current:
            current = key
            first: list[str] = []  # most lists have no other message, and need no set
            shown: set[str] = set()
            clicked: set[str] = set()
            written: list[bytes] = []
        elif encoded in written:
            counts["duplicates"] += 1
            continue
        event = decode(encoded)
        if type(event) is Click:
            kind = "duplicates" if event.item_id in clicked else "clicks"
            clicked.add(event.item_id)
        elif not first:
            kind, first = "impressions", event.items
        else:
            shown = shown or set(first)
            kind = "duplicates" if shown.issuperset(event.items) else "extended"
            shown.update(event.items)
        if new:
            counts[kind] += 1
            if len(written) < _COPIES_AMONG:
                written.append(encoded)
            yield event, len(encoded)


def _counted_records(rows: list[Any], kind: str, counts: Counter[str]) -> Iterator[_Sized]:
    """One id's records. Undated ones come with a new time, so they are known by what they say and do."""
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
        counts["duplicates" if duplicate else kind] += 1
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
