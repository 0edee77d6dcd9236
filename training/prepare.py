"""From the log to a validated data set."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from feature_repo.log import Log
from feature_repo.sources import Sources
from slatewise.errors import SlatewiseError
from slatewise.features.catalog import Catalog
from slatewise.features.rates import Rates
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.slate import Slate
from slatewise.state import UserState
from training.dataset import Dataset, collect, split_requests
from training.replay import Request
from training.schema import infer_schema
from training.survey import Part, Split, cut, survey
from training.validation import Validation, validate

EXAMPLE_USERS = 3


@dataclass(frozen=True)
class Prepared:
    validation: Validation
    newest: int  # the time of the last list, used or not
    end: int  # the time up to which the log is known
    split: Split
    dataset: Dataset
    fields_left_out: dict[str, str]
    examples: list[tuple[UserState, Slate]]  # a few held-out lists for the report


def prepare(
    settings: Settings,
    folder: Path,
    until: int,
    *,
    accept_change: bool = False,
    accepted_day: int | None = None,
) -> Prepared | Validation:
    """Build the data set in `folder`, or return the validation that forbids it."""
    log, sources = Log(settings), Sources(settings)
    found, versions = survey(settings, log, until), sources.item_versions()
    validation = validate(
        found.profile, versions, until=until, accept_change=accept_change, accepted_day=accepted_day
    )
    if not validation.passed:
        return validation
    registry = Registry(settings)
    serving = registry.deployment().serving
    rival = registry.facts(serving) if serving else {}
    split = cut(settings, found, until, validation.bad_days, rival.get("learned_until", 0))
    # Requests may be asking for any goal of the serving model.
    wanted = {*settings.goals, *rival.get("goals", ())}
    schema, left_out = infer_schema(settings, split, found, versions, wanted)
    catalog = Catalog(schema, versions)
    rates = Rates(catalog, sources.item_counts(split.since), sources.action_counts(split.since))
    examples: dict[str, tuple[UserState, Slate]] = {}

    def noting_examples(requests: Iterator[Request]) -> Iterator[Request]:
        for user_id, state, slate in requests:
            if len(examples) < EXAMPLE_USERS and len(state.clicks) > 2 and split.part(slate) == Part.GATE:
                copied = UserState(list(state.lists), list(state.clicks), stamps=dict(state.stamps))
                copied.actions = {name: list(own) for name, own in state.actions.items()}
                examples[user_id] = copied, slate
            yield Request(user_id, state, slate)

    source, dataset = (
        noting_examples(split_requests(settings, settings.window, split, until)),
        Dataset(schema, folder),
    )
    for chunk in collect(source, catalog, rates, settings.window, found.end):
        dataset.add(
            chunk.examples, chunk.outcomes, np.array([split.part(slate) for _, slate in chunk.lists], np.int8)
        )
    if not all(map(dataset.count, Part)):
        raise SlatewiseError("too few users are left to both learn and test on: raise max_training_rows")
    return Prepared(
        validation, found.profile.last, found.end, split, dataset, left_out, list(examples.values())
    )
