"""A table's rows as JSON objects, for a mapping to read."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import pyarrow.parquet

from streaming.files.cells import Reader, choose_readers, read_list
from streaming.files.columns import key
from streaming.files.delimited import Delimited
from streaming.files.layout import Layout
from streaming.files.opening import open_bytes
from streaming.files.rows import FileOptions, Row
from streaming.files.scan import Column, like
from streaming.files.shapes import LINE, SURPLUS, TOO_MANY_CELLS
from streaming.files.tabular import explain_arrow, staged
from streaming.mapping.mapper import Mapper

BATCH_ROWS = 1000
# The column of an ordinary table that each is read like. Any id may be empty.
_READ_LIKE = {"timestamp": "timestamp", "items": "items", "revenue": "revenue"} | dict.fromkeys(
    ("user_id", "anonymous_id", "item_id", "impression_id", "event_id"), "impression_id"
)
_encode = msgspec.json.Encoder(enc_hook=str).encode


def read_documents(path: Path, file_format: str, mapper: Mapper, options: FileOptions) -> Iterator[Row]:
    with explain_arrow(path):
        yield from _of_csv(path, mapper, options) if file_format == "csv" else _of_parquet(path, mapper)


def _of_parquet(path: Path, mapper: Mapper) -> Iterator[Row]:
    with open_bytes(path) as file:
        reader = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        names = _spelt(reader.schema_arrow.names, mapper)
        batches = (batch.rename_columns(names) for batch in reader.iter_batches(BATCH_ROWS))
        rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
        for number, raw in enumerate(map(_encode, rows), 1):
            yield Row(f"{path}:{number}", raw, raw)


def _of_csv(path: Path, mapper: Mapper, options: FileOptions) -> Iterator[Row]:
    source = Delimited(path, options)
    names = _spelt(source.header, mapper)
    with staged(source) as (parts, table):
        # Notes and totals have no say in a column's type.
        named = [pl.col(str(at)).is_not_null() for at, name in enumerate(names) if name in mapper.names]
        table = table.filter(pl.sum_horizontal(0, *named) > 2)
        columns = [Column(path, name, table, at) for at, name in enumerate(names)]
        readers = _readers(columns, mapper, options, source.delimiter)
        for cells in (cells for part in parts for cells in pl.read_parquet(part).iter_rows()):
            row = {name: cell for name, cell in zip(names, cells, strict=False) if cell is not None}
            problem = TOO_MANY_CELLS if cells[SURPLUS] else None
            for at, read in readers.items():
                try:
                    if cells[at] is not None and not problem:
                        row[names[at]] = read(cells[at])
                except ValueError as error:
                    problem = f"{names[at]}: {cells[at][:40]!r} {error}"
            raw = _encode(row | {"(more cells)": cells[SURPLUS]} if cells[SURPLUS] else row)
            yield Row(f"{path}:{cells[LINE]}", raw, None if problem else raw, problem)


def _spelt(header: Sequence[str], mapper: Mapper) -> list[str]:
    """The columns' names as the mapping writes them, whatever their case and punctuation."""
    theirs = {key(name): name for name in sorted(mapper.names, reverse=True)}
    return [name if name in mapper.names else theirs.get(key(name), name) for name in header]


def _readers(
    columns: Sequence[Column], mapper: Mapper, options: FileOptions, delimiter: str
) -> dict[int, Reader]:
    """Cells that the mapping takes as they are get the types that they would have in any table."""
    used = [column for column in columns if column.name in mapper.names]
    nested = [one for one in used if one.has(like(r"\[.*\]|\{.*\}")) and one.all(r"\[.*\]|\{.*\}")]
    plain = {column.name: column.at for column in used if column not in nested}
    lookups = *mapper.fields.values(), *mapper.item_fields.values(), mapper.at["available"]
    fields = {name: plain[name] for lookup in lookups for name in lookup.ends() if name in plain}
    layouts = [Layout("actions", {}, fields)] + [
        Layout("actions", {role: plain[name]}, {})
        for ours, role in _READ_LIKE.items()
        for name in mapper.at[ours].ends()
        if name in plain
    ]
    readers: dict[int, Reader] = {column.at: _nested for column in nested}
    for layout in layouts:
        readers |= choose_readers(columns, layout, options, delimiter)
    return readers


def _nested(cell: str) -> Any:
    try:
        return msgspec.json.decode(cell)
    except ValueError, RecursionError:
        if cell.startswith(("{", "[{")):
            raise ValueError("is not JSON") from None
        return read_list(cell)
