"""Works out from a file's start whether it holds our events, a table, or another tool's events."""

from collections import Counter
from collections.abc import Callable, Set
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from slatewise.errors import InvalidEvent, SlatewiseError
from streaming.files.columns import TRACKERS, key
from streaming.files.lines import read_lines
from streaming.files.looks import looks_like
from streaming.files.opening import read_head
from streaming.files.rows import FileOptions
from streaming.mapping import METARANK
from streaming.mapping.metarank import EVENTS
from streaming.mapping.paths import decode_object
from streaming.mapping.snowplow import is_enriched

SAMPLE_LINES = 200
# What a line of JSON says of its file. A click of ours would also be a row of a table.
_EVENT, _EITHER, _ROW, _SURE_ROW = "event", "either", "row", "sure row"
_OF_TABLES = "ga4", "segment", "snowplow", "personalize"  # Gorse's tables need no mapping
_TYPES = "impression", "click", "action", "identify", "answer", "item", "user"


class Source(NamedTuple):
    path: Path
    format: str
    is_table: bool = False
    mapping: str | None = None  # with neither, the file holds events of ours or of Metarank's


def recognise(path: Path, file_format: str, options: FileOptions) -> Source:
    mapping = None if options.mapping == METARANK else options.mapping
    if not path.is_file():  # a pipe can be read only once
        return Source(path, file_format, file_format != "jsonl" and not mapping, mapping)
    head = read_head(path)
    if is_enriched(head.partition(b"\n")[0]):
        return Source(path, "jsonl", mapping="snowplow")
    if what := looks_like(head, file_format):
        raise SlatewiseError(f"{path}: this looks like {what}")
    if mapping:
        return Source(path, file_format, mapping=mapping)
    if file_format != "jsonl":
        mapping = _tracker_of_table(path, file_format, options)
        return Source(path, file_format, not mapping, mapping)
    with closing(read_lines(path, options)) as rows:
        votes = Counter(_vote(row.raw, options) for row in islice(rows, SAMPLE_LINES))
    if votes[_EVENT] or options.mapping:
        return Source(path, file_format)
    if mapping := next((name for name, _ in votes.most_common() if name in TRACKERS), None):
        return Source(path, file_format, mapping=mapping)
    return Source(path, file_format, votes[_SURE_ROW] > 0 or votes[_ROW] > votes[_EITHER])


def _tracker_of_table(path: Path, file_format: str, options: FileOptions) -> str | None:
    from streaming.files.tabular import open_table

    header = set(map(key, open_table(path, file_format, options).header))
    tracker = None if _is_described(header, options) else _tracker(header, key)
    return tracker if tracker in _OF_TABLES else None


def _tracker(keys: Set[str], spelt: Callable[[str], str]) -> str | None:
    """A tracker's column or two beside our own are only fields."""
    if spelt("impression_id") in keys:
        return None
    ours = keys >= set(map(spelt, ("user_id", "item_id", "timestamp")))
    for name, signatures in TRACKERS.items():
        if (not ours or name == "personalize") and any(keys >= set(map(spelt, one)) for one in signatures):
            return name
    return None


def _is_described(keys: Set[str], options: FileOptions) -> bool:
    return bool(options.table) or any(key(name) in keys for name in options.columns.values())


def _vote(raw: bytes, options: FileOptions) -> str | None:
    try:
        found = decode_object(raw)
    except InvalidEvent:
        return None
    kind, keys = found.get("type"), set(map(key, found))
    has_id = "user_id" in found or "item_id" in found
    if kind == "click" and has_id:
        return _EITHER
    if kind == "impression" and "itemid" in keys and "items" not in found:
        return _SURE_ROW
    described = _is_described(keys, options)
    if not described and (tracker := _tracker(found.keys(), str)):
        return tracker
    if kind in _TYPES and (has_id or not (described or keys & {"userid", "itemid"})):
        return _EVENT
    if (found.get("event") in EVENTS and not has_id) or isinstance(found.get("fields"), dict):
        return _EVENT
    return _SURE_ROW if described else _ROW
