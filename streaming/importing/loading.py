"""Counts and stores one shard of an import's events.

They are first sorted by user, next to what the log has of the same lists. That tells exactly what is new,
and a user's row is written once however their events were spread over the files.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import polars as pl
from msgspec.structs import replace

from feature_repo.offline import sql
from feature_repo.offline.buckets import in_buckets
from feature_repo.offline.event_rows import EVENT, TYPES, batches, decode
from feature_repo.offline.folders import open_offline
from feature_repo.offline.snapshot import read
from slatewise import records
from slatewise.events import CLICK, Record
from slatewise.settings import Settings
from slatewise.shards import Shard
from slatewise.slate import canonical
from streaming.importing.staged import BY_DIGEST, KEYS, SHARED, read_pieces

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
_KIND = pl.col("kind")
# Equal for the rows that may repeat each other.
_ALIKE = pl.struct(
    "kind",
    "id",
    "impression_id",
    pl.when(_KIND == CLICK).then("item_id"),
    pl.when(_KIND.is_in(BY_DIGEST)).then("digest"),
).hash()
_COUNTED_AS = pl.when(action=CLICK).then(pl.lit(CLICK)).otherwise("kind")  # a click that names no list too
# A list's events stay together, and records keep their order.
_BEGINS = (
    pl.when(pl.col("impression_id") != "")
    .then(pl.min("timestamp").over("id", "impression_id"))
    .when(~_KIND.is_in(TYPES["records"]))
    .then("timestamp")
)


def load_shard(
    settings: Settings, import_id: str | None, days: set[int], content: tuple[Shard, list[bytes]]
) -> Counter[str]:
    """Without an `import_id` the events are only counted."""
    from feature_repo.users.ingest import Ingest  # slow to import, which would hold up the reading

    shard, pieces = content
    incoming = pl.DataFrame(read_pieces(pieces))
    logged = _logged(settings, shard, days, incoming).with_columns(new=False)
    rows = pl.concat([logged, incoming.with_columns(new=True)], how="diagonal_relaxed")
    wanted, counts = _counted(rows.with_columns(alike=_ALIKE, kind=_COUNTED_AS))
    if import_id:
        ingest = Ingest(settings, import_id)
        wanted = wanted.sort(_KIND == "item", "bucket", "id", _BEGINS, "impression_id", maintain_order=True)
        for some in batches((event, len(event)) for event in wanted["event"]):
            ingest.write(list(map(decode, some)))
    return counts


def _logged(settings: Settings, shard: Shard, days: set[int], incoming: pl.DataFrame) -> pl.DataFrame:
    """The log's events that the incoming ones may repeat, and a few more."""

    def query(db: sql.Database) -> list[pl.DataFrame]:
        sql.load(db, "incoming", incoming.select(SHARED).unique())
        found = f"""
            SELECT {sql.names(KEYS)}, timestamp, bucket, arrival AS place, encode({EVENT}) AS event
            FROM (FROM log WHERE {in_buckets(shard)}) known SEMI JOIN incoming
            ON known.id = incoming.id AND known.impression_id = incoming.impression_id
                AND if(kind IN {sql.listed(BY_DIGEST)}, known.digest, 0) = incoming.digest"""
        return [sql.run(db, found).pl()]

    [logged] = read(open_offline(settings), query, days)
    return logged


def _counted(rows: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
    """The rows to write, duplicates too: an interrupted import may have logged one and not folded it."""
    meets = rows["alike"].is_duplicated()
    single, others = rows.filter(~meets, "new"), rows.filter(meets).sort("alike", "new", "place")
    counts = Counter({PLURALS[kind]: count for kind, count in single["kind"].value_counts().iter_rows()})
    wanted = list[int]()
    numbered = others.with_row_index().select("alike", "kind", "index", "new", "event").iter_rows()
    for (_, kind), alike in groupby(numbered, itemgetter(0, 1)):
        count = _counted_records if kind in TYPES["records"] else _counted_repeats
        wanted += count(map(itemgetter(2, 3, 4), alike), kind, counts)
    return pl.concat([single, others[wanted]]), counts


def _counted_repeats(rows: Iterable[Any], kind: str, counts: Counter[str]) -> Iterator[int]:
    """Only a list's later messages can add to the first. Of exact copies in the files, one is written."""
    shown, written = set[str](), list[bytes]()
    for earlier, (index, new, encoded) in enumerate(rows):
        if encoded in written:
            counts["duplicates"] += 1
            continue
        items = decode(encoded).items if kind == "impression" else ()
        if new:
            repeat = "duplicates" if shown.issuperset(items) else "extended"
            counts[repeat if earlier else PLURALS[kind]] += 1
            if len(written) < _COPIES_AMONG:
                written.append(encoded)
            yield index
        shown.update(items)


def _counted_records(rows: Iterable[Any], kind: str, counts: Counter[str]) -> Iterator[int]:
    """One id's records. Undated ones come with a new time, so they are known by what they say and do."""
    old, fresh = dict[int, Record](), dict[int, Record]()
    for index, new, encoded in rows:
        (fresh if new else old)[index] = decode(encoded)
    wanted = sorted(fresh, key=lambda index: fresh[index].sequence or 0)
    logged, incoming = list(old.values()), [fresh[index] for index in wanted]
    said = {_content(record) for record in logged}
    dated = [record for record in incoming if record.sequence is None]
    repeated = all(_content(record) in said for record in incoming if record.sequence is not None)
    if repeated and incoming != dated and _outcome(logged + incoming) == _outcome(logged + dated):
        counts["duplicates"] += len(incoming) - len(dated)
        wanted = [index for index in wanted if fresh[index].sequence is None]
        yield from old  # the logged ones are written in the place of the others
    previous = None
    for index in wanted:
        content = _content(record := fresh[index])
        duplicate = content == previous or (record.sequence is None and content in said)
        counts["duplicates" if duplicate else PLURALS[kind]] += 1
        said.add(content)
        previous = content
        yield index


def _content(record: Record) -> bytes:
    return canonical(record if record.sequence is None else replace(record, timestamp=0, sequence=0))


def _outcome(own: list[Record]) -> bytes:
    stamps: dict[str, records.Stamp] = {}
    available = None
    for record in records.in_effect_order(own):
        records.apply(stamps, record)
        available = available if (said := getattr(record, "available", None)) is None else said
    return canonical([available, records.attributes(stamps)])
