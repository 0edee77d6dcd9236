"""Point-in-time examples from the log, in chunks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save_file
from safetensors.torch import load_file

from feature_repo.log import Log
from slatewise.features.batch import displays_of
from slatewise.features.catalog import Catalog
from slatewise.features.examples import Collector, Examples
from slatewise.features.rates import Rates
from slatewise.features.schema import Ints, Schema
from slatewise.slate import Slate
from training.replay import Request, requests
from training.survey import Part, Split

CHUNK_ROWS = 400_000
CHUNK_LISTS = 50_000
CHUNK_HISTORY = 2_500_000  # items; they outweigh the rows where users have one list each in the period


class Chunk(NamedTuple):
    examples: Examples
    parts: Ints  # each list's Part
    click_index: Ints  # each display's number among all the clicks of the data set, or -1

    def lists(self, *parts: Part) -> Ints:
        return np.flatnonzero(np.isin(self.parts, parts))


def collect(
    source: Iterator[Request], catalog: Catalog, rates: Rates, window: int
) -> Iterator[tuple[Examples, list[tuple[str, Slate]]]]:
    """Chunks of examples, each with the user and the slate of each of its lists."""
    while True:
        collector, lists = Collector(catalog, window), []
        for user_id, state, slate in source:
            collector.add(state, slate)
            lists.append((user_id, slate))
            full = collector.displays >= CHUNK_ROWS or collector.remembered >= CHUNK_HISTORY
            if full or len(lists) >= CHUNK_LISTS:
                break
        if not lists:
            return
        yield collector.finish(rates), lists


@dataclass
class Dataset:
    """Chunks on disk, of which one at a time is in memory."""

    schema: Schema
    folder: Path
    rows: list[list[int]] = field(default_factory=list)  # per chunk and Part
    clicks: int = 0
    newest: list[int] = field(default_factory=lambda: [0] * len(Part))  # the last list's time, per Part

    def add(self, examples: Examples, parts: Ints) -> None:
        click_index = np.where(examples.labels, self.clicks + examples.labels.cumsum() - 1, -1)
        chunk = Chunk(examples, parts, click_index)
        arrays = examples._asdict() | {"parts": parts, "click_index": click_index}
        save_file({name: np.ascontiguousarray(a) for name, a in arrays.items()}, self._path(len(self.rows)))
        self.rows.append([len(displays_of(examples, chunk.lists(part))) for part in Part])
        self.clicks += int(examples.labels.sum())
        self.newest = [int(examples.moments[parts <= part].max(initial=self.newest[part])) for part in Part]

    def load(self, number: int) -> Chunk:
        # The torch loader maps the file, where numpy's would copy all of it in each epoch.
        arrays = {name: tensor.numpy() for name, tensor in load_file(self._path(number)).items()}
        parts, click_index = arrays.pop("parts"), arrays.pop("click_index")
        return Chunk(Examples(**arrays), parts, click_index)

    def chunks(self) -> Iterator[Chunk]:
        return map(self.load, range(len(self.rows)))

    def count(self, *parts: Part) -> int:
        return sum(rows[part] for rows in self.rows for part in parts)

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.safetensors"


def build_dataset(
    source: Iterator[Request], split: Split, catalog: Catalog, rates: Rates, window: int, folder: Path
) -> Dataset:
    dataset = Dataset(catalog.schema, folder)
    for examples, lists in collect(source, catalog, rates, window):
        dataset.add(examples, np.array([split.part(*one) for one in lists], np.int8))
    return dataset


def split_requests(
    log: Log, window: int, split: Split, until: int, first: Part = Part.FIT
) -> Iterator[Request]:
    """The lists that `split` uses, from its part `first` on, out of the events before `until`."""
    since = (split.since, split.validation_from[0], split.gate_from[0])[first]
    for request in requests(log, window, since, until):
        part = split.part(request.user_id, request.slate)
        if part is not None and part >= first and split.takes(request.user_id):
            yield request
