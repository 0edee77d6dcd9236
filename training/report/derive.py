"""The parts of a report that come from the candidate's own predictions."""

import math
from collections.abc import Callable, Iterable

import polars as pl
from msgspec.structs import replace

from slatewise.predictor import Predictor
from slatewise.slate import Slate
from slatewise.state import UserState
from training.metrics import Metrics
from training.report.run import Backtest, Example, PastClick, Position, Rate

BINS = 10
POSITIONS = 30
CLICKS_DRAWN = 5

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
