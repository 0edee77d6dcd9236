"""Reads a file of events, and translates those that are not ours."""

import logging
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec

from slatewise.errors import InvalidEvent, SlatewiseError
from slatewise.events import CLICK
from streaming.files.lines import read_lines
from streaming.files.rows import FileOptions, Row
from streaming.files.sources import SAMPLE_LINES, Source
from streaming.mapping import METARANK, open_mapping
from streaming.mapping.mapper import Mapper
from streaming.mapping.metarank import Metarank
from streaming.mapping.positions import Message

HELD_BYTES = 64 * 2**20  # of displayed items that wait for the rest of their lists

logger = logging.getLogger(__name__)


def read_events(path: Path, options: FileOptions) -> Iterator[Row]:
    """Our own messages pass through untouched, since `parse` validates them later."""
    metarank = open_mapping(METARANK, options.mappings, options.first_position)
    if list(options.click_types) != [CLICK]:
        metarank = Metarank(options.click_types)
    for row in read_lines(path, options):
        if row.message is None or b'"event"' not in row.raw:
            yield row
            continue
        try:
            yield from (Row(row.origin, row.raw, message) for message in metarank.translate(row.raw))
        except InvalidEvent as error:
            yield Row(row.origin, row.raw, None, str(error))


def read_mapped(source: Source, options: FileOptions) -> Iterator[Row]:
    mapper = open_mapping(str(source.mapping), options.mappings, options.first_position)
    assert isinstance(mapper, Mapper)
    logger.info("reading %s with the mapping %s", source.path, mapper.name)
    if source.format == "jsonl":
        rows: Iterator[Row] = read_lines(source.path, options)
    else:
        from streaming.files.documents import read_documents

        rows = read_documents(source.path, source.format, mapper, options)
    first = list(islice(rows, SAMPLE_LINES // 10))
    _check_fit(source.path, first, mapper)
    yield from _translated(source.path, chain(first, rows), mapper)


def _check_fit(path: Path, rows: list[Row], mapper: Mapper) -> None:
    """One message about the file, in place of one for each of its rows."""
    keys: dict[str, None] = {}
    for row in rows:
        try:
            for event in mapper.events(row.raw):
                if mapper.at["event"](event) is not None:
                    return
                keys |= dict.fromkeys(event)
        except InvalidEvent:
            continue
    if keys:
        raise SlatewiseError(
            f"{path}: the mapping {mapper.name} does not fit ({mapper.at['event'].missing()}). "
            f"Found {', '.join(repr(name[:60]) for name in islice(keys, 40))}"
        )


def _translated(path: Path, rows: Iterable[Row], mapper: Mapper) -> Iterator[Row]:
    lists, total, skipped = _Lists(mapper), 0, 0
    for row in rows:
        total += 1
        try:
            if row.message is None:
                raise InvalidEvent(row.problem)
            messages, parts = mapper.read(row.raw, gathering=True)
        except InvalidEvent as error:
            yield Row(row.origin, row.raw, None, str(error), mapper.name)
            continue
        skipped += not messages and not parts
        yield from (Row(row.origin, row.raw, message, None, mapper.name) for message in messages)
        for part in parts:
            lists.add(row.origin, part, len(row.raw) // len(parts))
        yield from lists.release(HELD_BYTES)
    yield from lists.release(0)
    if skipped:
        level = logging.WARNING if skipped == total else logging.INFO
        logger.log(level, f"%s: {skipped:,} of {total:,} events are about no item, and are passed over", path)


class _Lists:
    """Puts together the lists whose items come one by one, so that their positions are read as a whole."""

    def __init__(self, mapper: Mapper) -> None:
        self._place, self._size = mapper.placer.place, 0
        self._open: OrderedDict[tuple[str, str], list[tuple[str, Message, int]]] = OrderedDict()

    def add(self, origin: str, part: Message, size: int) -> None:
        size += 1000  # Python's objects
        self._open.setdefault((part["user_id"], part["impression_id"]), []).append((origin, part, size))
        self._size += size

    def release(self, room: int) -> Iterator[Row]:
        """The oldest lists, until the rest fit."""
        while self._size > room:
            origins, parts, sizes = zip(*self._open.popitem(last=False)[1], strict=True)
            self._size -= sum(sizes)
            for message in map(msgspec.json.encode, self._place(parts)):
                yield Row(origins[0], message, message)
