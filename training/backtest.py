"""A model's predictions for logged lists."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np
import polars as pl
import torch

from feature_repo.items.counts import timeline
from feature_repo.items.versions import Versions
from feature_repo.offline.log import Log
from slatewise.events import CLICK
from slatewise.features.batch import displays_of, make_batch
from slatewise.features.examples import Examples
from slatewise.features.schema import Floats, Ints
from slatewise.model.bundle import Bundle
from slatewise.model.network import Network, add_to_click
from slatewise.model.predictor import Predictor
from slatewise.objective import REVENUE, worth
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.slate import Slate
from training.dataset import Dataset, collect
from training.outcomes import Outcomes
from training.replay import Request
from training.survey import Part

BATCH_ROWS = 4096


class Registered:
    """A registered model, to score lists from `since` on. Each process that gets it reads its own counts."""

    def __init__(self, settings: Settings, version: str, since: int) -> None:
        self.log, self._version, self._since = Log(settings), version, since
        self.bundle = Bundle.load(Registry(settings).folder(version))

    @cached_property
    def predictor(self) -> Predictor:
        predictor = Predictor(self.bundle, self._version, Versions(self.log.settings).history())
        predictor.count(timeline(self.log.settings, self._since))
        return predictor


def batches(examples: Examples, lists: Ints, rows: int = BATCH_ROWS) -> list[Ints]:
    """Cut `lists`, in their order, into groups of about `rows` displays."""
    ends = (examples.starts[lists + 1] - examples.starts[lists]).cumsum()
    if not len(ends):
        return []
    count = max(1, round(ends[-1] / rows))
    return np.split(lists, np.flatnonzero(np.diff((ends - 1) * count // ends[-1])) + 1)


@torch.inference_mode()
def predict(network: Network, examples: Examples, outcomes: Outcomes, lists: Ints) -> pl.DataFrame:
    """A row for each display of `lists`, with three columns for each goal.

    `top.GOAL` is what to expect in the top slot, `p.GOAL` the probability in the slot shown, and `got.GOAL`
    the outcome. `clicked`, `score` and `ctr` are those of the click, and `baseline` the item's click rate.
    """
    network.eval()
    goals = [CLICK, *network.goals]
    found = [torch.zeros(2 * len(goals), 0)]
    for group in batches(examples, lists):
        batch = make_batch(examples, group).to(network.base.device)
        logits = network(batch)
        offset = torch.from_numpy(outcomes.offset[displays_of(examples, group)]).to(logits)
        top = network.expected(batch, logits)
        shown = network.chances(*network.placed(batch, add_to_click(logits, offset)))
        found.append(torch.stack([*top.values(), *shown.values()]).cpu())
    names = [f"{kind}.{goal}" for kind in ("top", "p") for goal in goals]
    columns = dict(zip(names, torch.cat(found, 1).numpy(), strict=True))
    displays = displays_of(examples, lists)
    list_of = lists.repeat(examples.starts[lists + 1] - examples.starts[lists])
    for at, goal in enumerate(network.goals):
        columns[f"got.{goal}"] = outcomes.reached[displays, at]
        columns[f"matured.{goal}"] = outcomes.matured[list_of, at]
    item_lift, item_evidence = examples.features[displays, :2].T
    baseline = np.exp(item_lift) * examples.click_rate[list_of]
    if outcomes.sampled[lists].any():
        popularity = examples.features[displays, network.popularity]
        baseline, item_evidence = _by_popularity(popularity, outcomes, displays), popularity
    return pl.DataFrame(
        columns
        | {
            f"got.{CLICK}": outcomes.clicked[displays],
            f"got.{REVENUE}": outcomes.revenue[displays],
            "list": list_of,
            "user": outcomes.users[list_of],
            "surface": examples.surfaces[list_of],
            "timestamp": examples.timestamps[list_of],
            "position": examples.positions[displays],
            "baseline": baseline,
            "counted": outcomes.weight[displays] > 0,
            "boost": outcomes.boost[displays],
            "new_user": examples.earlier_lists[list_of] == 0,
            "new_item": item_evidence == 0,
            "recorded": outcomes.recorded[list_of] > 0,
        }
    ).with_columns(clicked=f"got.{CLICK}", score=f"top.{CLICK}", ctr=f"p.{CLICK}")


def _by_popularity(popularity: Floats, outcomes: Outcomes, displays: Ints) -> Floats:
    """The chance that each item of sampled lists was chosen. A list's drawn items have odds that sum to 1."""
    odds, chosen = np.exp(popularity + outcomes.offset[displays]), outcomes.clicked[displays] > 0
    odds *= chosen.sum() / odds[~chosen].sum()
    return np.asarray(odds / (1 + odds))


def scored_for(rows: pl.DataFrame, objective: Mapping[str, float]) -> pl.DataFrame:
    """With `score` following the objective."""
    return rows.with_columns(score=worth({goal: pl.col(f"top.{goal}") for goal in objective}, objective))


def of_goal(rows: pl.DataFrame, goal: str) -> pl.DataFrame:
    """With the goal in the click's place, so that it is measured as the click is."""
    if goal == CLICK:
        return rows
    clicked, matured = (pl.col(f"got.{goal}") > 0).cast(pl.Int8), pl.col(f"matured.{goal}")
    baseline = pl.col("baseline") * matured
    return rows.with_columns(
        clicked=clicked,
        score=f"top.{goal}",
        ctr=pl.col(f"p.{goal}") * matured,
        baseline=baseline * (clicked.sum() + 0.5) / baseline.sum(),
    )


def predict_parts(network: Network, dataset: Dataset, *parts: Part) -> pl.DataFrame:
    return join(
        predict(network, chunk.examples, chunk.outcomes, chunk.lists(*parts)) for chunk in dataset.chunks()
    )


def predict_requests(
    predictor: Predictor, requests: Iterator[Request], end: int
) -> Iterator[tuple[pl.DataFrame, list[tuple[str, Slate]]]]:
    """Predictions chunk by chunk, each with its users and lists. The log is known up to `end`."""
    bundle = predictor.bundle
    for examples, outcomes, lists in collect(
        requests, predictor.catalog, predictor.rates, bundle.window, end
    ):
        yield predict(bundle.network, examples, outcomes, np.arange(len(lists))), lists


def join(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One frame from those of several chunks, in which `list` is still a key."""
    return pl.concat(
        frame.with_columns(pl.col("list") + (number << 32)) for number, frame in enumerate(frames)
    )
