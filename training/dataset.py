"""Point-in-time examples from the log, in chunks of bounded size."""

import io
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from safetensors.numpy import save, save_file

from feature_repo.offline.log import Log
from slatewise.errors import SlatewiseError
from slatewise.features import kernel
from slatewise.features.catalog import Catalog
from slatewise.features.examples import Collector, Examples
from slatewise.features.rates import Rates
from slatewise.features.schema import Ints, Schema
from slatewise.features.tape import Table
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.shards import Shard
from slatewise.slate import Slate
from slatewise.storage import Storage
from training.cap import Cap
from training.outcomes import Outcomes, outcomes_of
from training.replay import Request, Sample, requests
from training.survey import Part, Split

FOLDER = "training"  # in the home and in the storage
RELATED = "related.npy"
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
    log: Log,
    window: int,
    since: int | None,
    until: int | None,
    *,
    shard: Shard = (0, 1),
    ordered: bool = True,
    sample: Sample | None = None,
) -> Iterator[Request]:
    """Without `ordered` no incoming rank is known. Nor does a position tell it where our model chose that."""
    newest = max((int(model.version) for model in Registry(log.settings).models()), default=0)
    ours = set(map(str, range(1, newest + 1)))
    for request in requests(log, window, since, until, shard, sample):
        slate = request.slate
        if not ordered:
            slate = replace(slate, ranks=None, answer=slate.answer and replace(slate.answer, ordered=False))
        if not ordered or slate.model_version in ours:
            request = request._replace(slate=replace(slate, ordered=False))
        yield request


def split_requests(
    log: Log, window: int, split: Split, until: int, shard: Shard, first: Part = Part.FIT
) -> Iterator[Request]:
    """The lists that `split` uses, from its part `first` on, out of the events before `until`."""
    since = (split.start, split.validation_from[0], split.gate_from[0])[first]
    for request in logged_requests(log, window, since, until, shard=shard, sample=split.sampler):
        part = split.part(request.slate)
        if part is not None and part >= first and split.takes(request.user_id):
            yield request


def collect(
    source: Iterator[Request], catalog: Catalog, rates: Rates, window: int, end: int
) -> Iterator[Collected]:
    """`end` is the time up to which the log is known."""
    rows = min(CHUNK_ROWS, CHUNK_FEATURES // len(kernel.features(catalog.schema)))
    cap = Cap()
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
        yield Collected(
            examples, outcomes_of(catalog.schema, lists, examples.starts, window, end, cap), lists
        )


class ChunkFile(NamedTuple):
    name: str
    rows: list[int]  # per Part
    clicks: int
    newest: list[int]  # per Part, the time of the last list in it or before it


@dataclass
class Dataset:
    """Chunks on disk, of which one at a time is in memory.

    With `remote` they are in the storage of those settings, and `folder` keeps the ones that were fetched.
    """

    schema: Schema
    folder: Path
    remote: Settings | None = None
    files: list[ChunkFile] = field(default_factory=list)

    def add(self, examples: Examples, outcomes: Outcomes, parts: Ints) -> None:
        tables = examples._asdict() | outcomes._asdict() | {"parts": parts}
        arrays = {key: np.ascontiguousarray(array) for key, array in tables.items()}
        if self.remote:
            # Named by its content, so a shard that runs twice neither overwrites another file nor adds one.
            content = save(arrays)
            name = f"{sha256(content).hexdigest()}.safetensors"
            Storage(self.remote).put(f"{FOLDER}/{name}", content)
        else:
            name = f"{uuid.uuid4().hex}.safetensors"
            save_file(arrays, self.folder / name)
        rows = [int(np.diff(examples.starts)[parts == part].sum()) for part in Part]
        newest = [int(examples.timestamps[parts <= part].max(initial=0)) for part in Part]
        self.files.append(ChunkFile(name, rows, int(outcomes.clicked.sum()), newest))

    def load(self, number: int) -> Chunk:
        # The torch loader maps the file, where numpy's would copy all of it in each epoch.
        from safetensors.torch import load_file

        arrays = {name: tensor.numpy() for name, tensor in load_file(self._fetch(number)).items()}
        examples, outcomes = ([arrays[name] for name in table._fields] for table in (Examples, Outcomes))
        earlier, clicked = sum(file.clicks for file in self.files[:number]), arrays["clicked"]
        click_index = np.where(clicked, earlier + clicked.cumsum() - 1, -1)
        return Chunk(Examples(*examples), Outcomes(*outcomes), arrays["parts"], click_index)

    def chunks(self) -> Iterator[Chunk]:
        return map(self.load, range(len(self.files)))

    def count(self, *parts: Part) -> int:
        return sum(rows[part] for rows in self.rows for part in parts)

    @property
    def rows(self) -> list[list[int]]:
        """Per chunk and Part."""
        return [file.rows for file in self.files]

    @property
    def clicks(self) -> int:
        return sum(file.clicks for file in self.files)

    @property
    def newest(self) -> list[int]:
        return [max((file.newest[part] for file in self.files), default=0) for part in Part]

    def put_related(self, tables: Table) -> None:
        """For the processes that build the chunks."""
        np.save(self.folder / RELATED, tables)
        if self.remote:
            with (self.folder / RELATED).open("rb") as file:
                Storage(self.remote).put(f"{FOLDER}/{RELATED}", file)

    def related(self) -> Table:
        source = io.BytesIO(self._download(RELATED)) if self.remote else self.folder / RELATED
        tables: Table = np.load(source, None if self.remote else "r")
        return tables

    def _fetch(self, number: int) -> Path:
        path = self.folder / self.files[number].name
        if self.remote and not path.exists():
            path.write_bytes(self._download(path.name))
        return path

    def _download(self, name: str) -> bytes:
        assert self.remote
        if (content := Storage(self.remote).get(f"{FOLDER}/{name}")) is None:
            raise SlatewiseError("a part of the training set has gone from the storage: train again")
        return content
