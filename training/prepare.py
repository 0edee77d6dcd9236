"""From the log to a validated data set, a shard at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib import import_module
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from feature_repo.items.counts import bad_days, timeline
from feature_repo.items.versions import Versions
from feature_repo.offline.log import Log
from slatewise.errors import SlatewiseError
from slatewise.features.catalog import Catalog
from slatewise.features.rates import Rates
from slatewise.features.related import NO_TABLES
from slatewise.features.schema import Schema
from slatewise.features.tape import Table
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.shards import Shard, map_shards, same_workers
from slatewise.slate import Slate
from slatewise.state import UserState
from training.dataset import ChunkFile, Dataset, collect, split_requests
from training.related import make_tables
from training.replay import Request
from training.sampling import dislikes
from training.schema import infer_schema
from training.survey import Part, Split, cut, if_worth, survey
from training.validation import Validation, validate
from training.validation.profile import SAMPLED_ITEMS

EXAMPLE_USERS = 3
FIT_TABLES = 6  # of related items, each made before its share of the examples

Examples = list[tuple[UserState, Slate]]  # a few held-out lists for the report


@dataclass(frozen=True)
class Prepared:
    validation: Validation
    newest: int  # the time of the last list, used or not
    end: int  # the time up to which the log is known
    split: Split
    dataset: Dataset
    fields_left_out: dict[str, str]
    examples: Examples
    related: Table  # the tables from the gate's lists on, which the model keeps


def prepare(
    settings: Settings,
    folder: Path,
    until: int,
    *,
    accept_change: bool = False,
    accepted_day: int | None = None,
) -> Prepared | Validation:
    """Build the data set in `folder`, or return the validation that forbids it."""
    with same_workers(settings):
        return _prepare(settings, folder, until, accept_change, accepted_day)


def _prepare(
    settings: Settings, folder: Path, until: int, accept_change: bool, accepted_day: int | None
) -> Prepared | Validation:
    found = survey(Log(settings), until)
    versions = Versions(settings).daily_sample(SAMPLED_ITEMS, found.since, until)
    validation = validate(
        settings, found.profile, versions, until=until, accept_change=accept_change, accepted_day=accepted_day
    )
    if not validation.passed:
        return validation
    registry = Registry(settings)
    serving = registry.deployment().serving
    rival = registry.facts(serving) if serving else {}
    split = cut(settings, found, until, validation.bad_days, rival.get("learned_until", 0))
    # Requests may be asking for any goal of the serving model.
    wanted = {*settings.goals, *rival.get("goals", ())}
    # Only sampled lists have features of related items. Without those, relating waits for an idle moment.
    relate_once = cache(partial(_related, settings, split, found.end))
    with ThreadPoolExecutor() as pool:  # the one is mostly SQL, and the other Python
        relating = pool.submit(relate_once) if split.sampler else None
        schema, left_out = infer_schema(settings, split, found, wanted)

    remote = settings if settings.ray_address and settings.storage_url else None
    dataset, examples = Dataset(schema, folder, remote), Examples()
    if relating:
        related_ids, tables = relating.result()
        schema = replace(schema, related_ids=related_ids)
        dataset.put_related(tables)
    # Not the survey's Log, whose copy of the devices' events lacks the days before the window.
    builder = _Builder(Log(settings), schema, folder, remote, split, until, found.end)
    meanwhile = if_worth(found.rows, lambda: (relate_once(), import_module("training.learn")))
    for chunks, own in map_shards(settings, builder, split.shards, "Building the training set", meanwhile):
        dataset.files += chunks
        examples += own[: EXAMPLE_USERS - len(examples)]
    if not all(map(dataset.count, Part)):
        raise SlatewiseError("too few users are left to both learn and test on: raise max_training_rows")
    related_ids, tables = relate_once()
    dataset.schema, related = replace(schema, related_ids=related_ids), tables[-2:].copy()
    return Prepared(validation, found.profile.last, found.end, split, dataset, left_out, examples, related)


def _related(settings: Settings, split: Split, end: int) -> tuple[list[str], Table]:
    """A model that learns from lists alone has no use for them in training, and needs only the last."""
    log, times = Log(settings), {end + 1}
    if split.sampler:
        times |= {split.start, split.validation_from[0], split.gate_from[0]}
        times.update(split.sampler.quantiles(log, split.validation_from[0], FIT_TABLES))
    return make_tables(log, sorted(times), dislikes(settings), [*log.discarded(), *bad_days(settings)])


@dataclass
class _Builder:
    """Writes the chunks of one shard."""

    log: Log
    schema: Schema
    folder: Path
    remote: Settings | None
    split: Split
    until: int
    end: int

    def __call__(self, shard: Shard) -> tuple[list[ChunkFile], Examples]:
        window, split = self.log.settings.window, self.split
        dataset, examples = (
            Dataset(self.schema, self.folder, self.remote),
            dict[str, tuple[UserState, Slate]](),
        )

        def noting_examples(requests: Iterator[Request]) -> Iterator[Request]:
            for request in requests:
                user_id, state, slate = request
                if len(examples) < EXAMPLE_USERS and len(state.clicks) > 2 and split.part(slate) == Part.GATE:
                    copied = UserState(list(state.lists), list(state.clicks), stamps=dict(state.stamps))
                    copied.actions = {name: list(own) for name, own in state.actions.items()}
                    examples[user_id] = copied, slate
                yield request

        source = noting_examples(split_requests(self.log, window, split, self.until, shard))
        for chunk in collect(source, *self._counted, window, self.end):
            parts = np.array([split.part(slate) for _, slate in chunk.lists], np.int8)
            dataset.add(chunk.examples, chunk.outcomes, parts)
        return dataset.files, list(examples.values())

    @cached_property
    def _counted(self) -> tuple[Catalog, Rates]:
        dataset = Dataset(self.schema, self.folder, self.remote)
        related = dataset.related() if self.split.sampler else NO_TABLES
        catalog = Catalog(self.schema, Versions(self.log.settings).history(), related)
        return catalog, Rates(catalog, timeline(self.log.settings, self.split.start))
