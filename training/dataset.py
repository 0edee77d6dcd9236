"""Point-in-time examples from the log, in chunks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from safetensors.numpy import save_file
from safetensors.torch import load_file

from feature_repo.log import Log
from slatewise.features import kernel
from slatewise.features.batch import displays_of
from slatewise.features.catalog import Catalog
from slatewise.features.examples import Collector, Examples
from slatewise.features.rates import Rates
from slatewise.features.schema import Ints, Schema
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.slate import Slate
from training.outcomes import Outcomes, outcomes_of
from training.replay import Request, requests
from training.survey import Part, Split

CHUNK_ROWS = 400_000
CHUNK_FEATURES = 50_000_000
CHUNK_LISTS = 50_000
CHUNK_HISTORY = 2_500_000  # items; they outweigh the rows where users have one list each in the period


class Chunk(NamedTuple):
    examples: Examples
    outcomes: Outcomes
    parts: Ints  # each list's Part
    click_index: Ints  # each display's number among all the clicks of the data set, or -1

    def lists(self, *parts: Part) -> Ints:
        return np.flatnonzero(np.isin(self.parts, parts))


class Collected(NamedTuple):
    examples: Examples
    outcomes: Outcomes
    lists: list[tuple[str, Slate]]  # each with its user


def logged_requests(
    settings: Settings, window: int, since: int | None, until: int | None, *, ordered: bool = True
) -> Iterator[Request]:
    """Without `ordered` no incoming rank is known. Nor does a position tell it where our model chose that."""
    newest = max((int(model.version) for model in Registry(settings).models()), default=0)
    ours = set(map(str, range(1, newest + 1)))
    for request in requests(Log(settings), window, since, until):
        slate = request.slate
        if not ordered:
            slate = replace(slate, ranks=None, answer=slate.answer and replace(slate.answer, ordered=False))
        if not ordered or slate.model_version in ours:
            request = request._replace(slate=replace(slate, ordered=False))
        yield request


def split_requests(
    settings: Settings, window: int, split: Split, until: int, first: Part = Part.FIT
) -> Iterator[Request]:
    """The lists that `split` uses, from its part `first` on, out of the events before `until`."""
    since = (split.since, split.validation_from[0], split.gate_from[0])[first]
    for request in logged_requests(settings, window, since, until):
        part = split.part(request.slate)
        if part is not None and part >= first and split.takes(request.user_id):
            yield request


def collect(
    source: Iterator[Request], catalog: Catalog, rates: Rates, window: int, end: int
) -> Iterator[Collected]:
    """`end` is the time up to which the log is known."""
    rows = min(CHUNK_ROWS, CHUNK_FEATURES // len(kernel.features(catalog.schema)))
    while True:
        collector, lists = Collector(catalog, window), []
        for user_id, state, slate in source:
            collector.add(state, slate)
            lists.append((user_id, slate))
            if (
                collector.displays >= rows
                or collector.remembered >= CHUNK_HISTORY
                or len(lists) >= CHUNK_LISTS
            ):
                break
        if not lists:
            return
        examples = collector.finish(rates)
        yield Collected(examples, outcomes_of(catalog.schema, lists, examples.starts, window, end), lists)


@dataclass
class Dataset:
    """Chunks on disk, of which one at a time is in memory."""

    schema: Schema
    folder: Path
    rows: list[list[int]] = field(default_factory=list)  # per chunk and Part
    clicks: int = 0
    newest: list[int] = field(default_factory=lambda: [0] * len(Part))  # the last list's time, per Part

    def add(self, examples: Examples, outcomes: Outcomes, parts: Ints) -> None:
        click_index = np.where(outcomes.clicked, self.clicks + outcomes.clicked.cumsum() - 1, -1)
        chunk = Chunk(examples, outcomes, parts, click_index)
        arrays = examples._asdict() | outcomes._asdict() | {"parts": parts, "click_index": click_index}
        save_file({name: np.ascontiguousarray(a) for name, a in arrays.items()}, self._path(len(self.rows)))
        self.rows.append([len(displays_of(examples, chunk.lists(part))) for part in Part])
        self.clicks += int(outcomes.clicked.sum())
        self.newest = [
            int(examples.timestamps[parts <= part].max(initial=self.newest[part])) for part in Part
        ]

    def load(self, number: int) -> Chunk:
        # The torch loader maps the file, where numpy's would copy all of it in each epoch.
        arrays = {name: tensor.numpy() for name, tensor in load_file(self._path(number)).items()}
        examples, outcomes = ([arrays[name] for name in table._fields] for table in (Examples, Outcomes))
        return Chunk(Examples(*examples), Outcomes(*outcomes), arrays["parts"], arrays["click_index"])

    def chunks(self) -> Iterator[Chunk]:
        return map(self.load, range(len(self.rows)))

    def count(self, *parts: Part) -> int:
        return sum(rows[part] for rows in self.rows for part in parts)

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.safetensors"
