"""The parts of a report that come from the candidate's own predictions."""

import math
from collections.abc import Callable, Iterable, Mapping

import polars as pl
import torch
from msgspec.structs import replace

from slatewise.features.arrays import Factor
from slatewise.features.batch import Batch, make_batch
from slatewise.model.bundle import Bundle
from slatewise.model.factors import Blinds
from slatewise.model.predictor import Predictor
from slatewise.objective import worth
from slatewise.slate import Slate
from slatewise.state import UserState
from training.accuracy import Metrics
from training.dataset import Dataset
from training.report.run import Backtest, Example, PastClick, Position, Rate
from training.survey import Part

BINS = 10
POSITIONS = 30
CLICKS_DRAWN = 5
WEIGHED_ROWS = 4000
FACTORS = 12

_RATES = pl.col("ctr").mean(), pl.col("clicked").mean()
_SEGMENTS = {
    "New users": pl.col("new_user"),
    "Returning users": ~pl.col("new_user"),
    "New items": pl.col("new_item"),
    "Known items": ~pl.col("new_item"),
}


def cut_backtest(rows: pl.DataFrame, measure: Callable[[pl.DataFrame], Metrics]) -> Backtest:
    """`rows` has a displayed item's `position`, `clicked`, `score`, `ctr`, `new_user` and `new_item`."""
    tenth = (pl.col("ctr").rank("ordinal").cast(pl.Int64) - 1) * BINS // pl.len()
    bins = rows.group_by(tenth.alias("bin")).agg(*_RATES).sort("bin")
    bias = (pl.col("ctr").sum() / pl.col("score").sum()).alias("bias")
    slots = rows.group_by("position").agg(bias, *_RATES).sort("position").head(POSITIONS)
    segments = {name: measure(part) for name, member in _SEGMENTS.items() if len(part := rows.filter(member))}
    for name in segments.keys() & {"New items", "Known items"}:  # NDCG flatters parts of lists
        segments[name] = replace(segments[name], ndcg=math.nan)
    return Backtest(
        [Rate(predicted, actual) for _, predicted, actual in bins.iter_rows()],
        [Position(position, bias, Rate(*rate)) for position, bias, *rate in slots.iter_rows()],
        segments,
    )


@torch.inference_mode()
def weigh_factors(bundle: Bundle, dataset: Dataset, objective: Mapping[str, float]) -> dict[Factor, float]:
    """Those that matter most: how far the scores of held-out items move without each, as a share of them."""
    network, blinds = bundle.network, Blinds(bundle.schema, torch.from_numpy)

    def scores(batch: Batch) -> torch.Tensor:
        return torch.as_tensor(worth(network.expected(batch, network(batch)), objective))

    moves, total = torch.zeros(len(blinds.factors)), 0.0
    for chunk in dataset.chunks():
        if len(lists := chunk.lists(Part.GATE)[:: math.ceil(dataset.count(Part.GATE) / WEIGHED_ROWS)]):
            whole = scores(batch := make_batch(chunk.examples, lists))
            moves += torch.stack([(whole - scores(less)).abs().sum() for _, less in blinds.each(batch)])
            total += float(whole.abs().sum())
    heaviest = moves.argsort(descending=True)[:FACTORS].tolist()
    return {blinds.factors[at]: float(moves[at] / total) for at in heaviest if moves[at] > 0}


def weigh_clicks(predictor: Predictor, requests: Iterable[tuple[UserState, Slate]]) -> list[Example]:
    """For each user's state and list: the list's best item, and the clicks that IMM weighed most for it."""
    examples = []
    for state, slate in requests:
        expected, attention = predictor.score(state, predictor.encode(state.clicks), slate)
        scores = expected["click"]
        best = int(scores.argmax())
        clicks = [
            PastClick(
                click.item_id,
                sorted(
                    [
                        (click.position, click.item_id),
                        *zip(click.context_positions, click.context, strict=True),
                    ]
                ),
                float(weight),
            )
            for click, weight in zip(state.clicks, attention[best], strict=True)
        ]
        heaviest = sorted(clicks, key=lambda click: -click.weight)[:CLICKS_DRAWN]
        examples.append(Example(slate.items[best], float(scores[best]), len(clicks), heaviest))
    return examples
