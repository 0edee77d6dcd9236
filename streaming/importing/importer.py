"""Loads files straight into the stores, through the same validation and the same `Ingest` as the stream.

Rows are first sorted by user, next to what the log has of the same lists. That tells exactly what is new,
and a user's row is written once however their events were spread over the files. Each shard of
users is loaded by itself.
"""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from tqdm import tqdm

from feature_repo.materialize import materialize
from feature_repo.offline import sql
from feature_repo.offline.buckets import in_buckets
from feature_repo.offline.event_rows import ARRIVAL, EVENT, batches, decode
from feature_repo.offline.folders import open_offline
from feature_repo.offline.imports import begin_import, imports, update_import
from feature_repo.offline.snapshot import around, reach, read
from feature_repo.users.ingest import Ingest
from slatewise import records
from slatewise.errors import UsageError
from slatewise.events import Click, Event, Record
from slatewise.messages import message_type
from slatewise.settings import Settings
from slatewise.shards import Shard, map_shards, same_workers
from slatewise.slate import canonical
from streaming.files import Row
from streaming.importing.checking import check_rows
from streaming.importing.joins import count_joins
from streaming.importing.rejects import Rejects
from streaming.importing.staged import STAGED, Staged

_PLURALS = {"click": "clicks", "action": "actions", "identify": "identifies", "answer": "answers"}
# `extended` rows add items to a known list, `forgotten` ones belong to erased users, and `expired` ones are
# older than retention allows.
COUNTS = (
    "impressions",
    *_PLURALS.values(),
    "items",
    "users",
    "extended",
    "duplicates",
    "forgotten",
    "expired",
    "rejected",
)

_Sized = tuple[Event, int]
# The first five columns group the rows that may repeat each other. In a group, the log's come first.
_BESIDE_THE_LOG = f"""
    SELECT kind = 'item', id, impression_id, if(kind = 'click', 'impression', kind),
        if(kind IN ('action', 'identify', 'answer'), digest, 0), new, event
    FROM (
        SELECT kind, id, impression_id, digest, {EVENT} AS event, {ARRIVAL} AS place, false AS new
        FROM known SEMI JOIN incoming USING (id, impression_id)
        UNION ALL SELECT kind, id, impression_id, digest, event, place, true FROM incoming)
    ORDER BY 1, 2, 3, 4, 5, 6, place"""


def import_rows(
    settings: Settings, rows: Iterable[Row], *, check: bool = False, files: Sequence[str] = ()
) -> dict[str, Any]:
    """Store and materialize the rows, and count them. With `check`, only count."""
    counts, offline = Counter(dict.fromkeys(COUNTS, 0)), open_offline(settings)
    with same_workers(settings):
        with Rejects(settings) as rejects, tempfile.TemporaryDirectory(prefix="slatewise-") as scratch:
            staged, days = Staged(Path(scratch)), set[int]()
            rows = tqdm(rows, "reading", unit=" rows", delay=1, disable=None)
            for checked in check_rows(settings, rows, rejects):
                staged.add(checked.part, checked.events)
                days |= around(checked.days, reach(settings))
                counts.update(checked.dropped)
            joins = count_joins(settings, staged.rows(), days)
            import_id = None if check else begin_import(offline, list(files))
            for own in map_shards(settings, partial(_load, settings, import_id, days), staged, "loading"):
                counts.update(own)
            counts["rejected"] = rejects.count
            report = {
                "import_id": import_id,
                **counts,
                "joins": joins,
                "first_rejected": rejects.first,
                "rejects_file": None if check else rejects.keep(),
            }
        if import_id:
            update_import(offline, import_id, counts=dict(counts))
            materialize(settings)
    return report


def undo_import(settings: Settings, import_id: str) -> int:
    """Take out the events that nothing else brought. Returns their number."""
    offline = open_offline(settings)
    if import_id not in (one.id for one in imports(offline)):
        raise UsageError(f"there is no import {import_id!r}: `slatewise imports` lists them")
    materialize(settings, feast=False)  # so that the count is of this import alone
    update_import(offline, import_id, undone=True)
    return int(materialize(settings)["events"])


def _load(
    settings: Settings, import_id: str | None, days: set[int], content: tuple[Shard, list[bytes]]
) -> Counter[str]:
    """Count one shard's events, and with an `import_id` store them."""
    (shard, parts), counts = content, Counter[str]()
    ingest = Ingest(settings, import_id) if import_id else None
    with tempfile.TemporaryDirectory(prefix="slatewise-") as scratch:
        paths = [f"{scratch}/{number}.parquet" for number in range(len(parts))]
        for path, part in zip(paths, parts, strict=True):
            Path(path).write_bytes(part)

        def beside_the_log(db: sql.Database) -> Iterator[Any]:
            db.execute(f"CREATE VIEW incoming AS FROM {sql.scan(paths, STAGED)}")
            db.execute(f"CREATE VIEW known AS FROM log WHERE {in_buckets(shard)}")
            return sql.rows(db, _BESIDE_THE_LOG)

        for events in batches(_counted(read(open_offline(settings), beside_the_log, days), counts)):
            if ingest:
                ingest.write(events)
    return counts


def _counted(rows: Iterable[Any], counts: Counter[str]) -> Iterator[_Sized]:
    """The events to write, duplicates too: an interrupted import may have logged one and not folded it."""
    for (*_, kind, _), group in groupby(rows, itemgetter(0, 1, 2, 3, 4)):
        own = map(itemgetter(5, 6), group)
        if kind == "impression":
            yield from _counted_list(own, counts)
        elif kind in ("item", "user"):
            yield from _counted_records(list(own), f"{kind}s", counts)
        else:
            for copies_before, (new, encoded) in enumerate(own):
                if new:
                    event = decode(encoded)
                    counts["duplicates" if copies_before else _PLURALS[message_type(event)]] += 1
                    yield event, len(encoded)


def _counted_list(rows: Iterable[Any], counts: Counter[str]) -> Iterator[_Sized]:
    """One list's impressions and clicks."""
    shown: set[str] = set()
    clicked: set[str] = set()
    for new, encoded in rows:
        event = decode(encoded)
        if type(event) is Click:
            kind = "duplicates" if event.item_id in clicked else "clicks"
            clicked.add(event.item_id)
        else:
            kind = "extended" if shown else "impressions"
            if shown.issuperset(event.items):
                kind = "duplicates"
            shown.update(event.items)
        if new:
            counts[kind] += 1
            yield event, len(encoded)


def _counted_records(rows: list[Any], kind: str, counts: Counter[str]) -> Iterator[_Sized]:
    """One id's records. Undated ones come with a new time, so they are known by what they say and do."""
    logged = [decode(encoded) for new, encoded in rows if not new]
    incoming = sorted(
        (decode(encoded) for new, encoded in rows if new), key=lambda record: record.sequence or 0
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
