"""How good predictions are."""

import math

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

NDCG_DEPTH = 10


class Metrics(Struct, frozen=True):
    """NaN stands for a figure that these rows do not define."""

    rows: int
    lists: int
    clicks: int
    auc: float
    log_loss: float
    ndcg: float
    predicted_over_actual: float


def measure(rows: pl.DataFrame) -> Metrics:
    """`rows` has a displayed item's `list` (any key), `clicked`, `score` and `ctr`.

    NDCG is taken on `score`, over the lists that have a click, and the rest on `ctr`.
    """
    count, lists, clicks = len(rows), rows["list"].n_unique(), int(rows["clicked"].sum())
    if not count or not (rows["ctr"].is_finite() & rows["score"].is_finite()).all():
        return Metrics(count, lists, clicks, math.nan, math.nan, math.nan, math.nan)
    clicked, ctr = pl.col("clicked").cast(pl.Float64), pl.col("ctr").cast(pl.Float64).clip(1e-9, 1 - 1e-9)
    rank_sum, log_loss, predicted = rows.select(
        ranks=(pl.col("ctr").rank() * clicked).sum(),
        loss=-(clicked * ctr + (1 - clicked) * (1 - ctr)).log().mean(),
        predicted=ctr.sum(),
    ).row(0)
    pairs = clicks * (count - clicks)
    return Metrics(
        count,
        lists,
        clicks,
        (rank_sum - clicks * (clicks + 1) / 2) / pairs if pairs else math.nan,
        log_loss,
        _ndcg(rows) if clicks else math.nan,
        predicted / clicks if clicks else math.nan,
    )


def measure_baseline(rows: pl.DataFrame) -> Metrics:
    """The same for the `baseline` column: each item's smoothed click rate."""
    return measure(rows.with_columns(score="baseline", ctr="baseline"))


def measure_shown(rows: pl.DataFrame) -> Metrics:
    """The same for the order as shown, which gives no probabilities."""
    top_first = 1 / pl.col("position")
    found = measure(rows.with_columns(score=top_first, ctr=top_first))
    return replace(found, log_loss=math.nan, predicted_over_actual=math.nan)


def _ndcg(rows: pl.DataFrame) -> float:
    # Items with equal scores share their clicks, so that the order as shown earns nothing.
    place = pl.int_range(pl.len()).over("list")
    ranked = rows.select("list", "clicked", "score").sort("list", "score", descending=True)
    gains = ranked.select(
        "list",
        found=pl.col("clicked").mean().over("list", "score"),
        ideal=place < pl.col("clicked").sum().over("list"),
        discount=(place < NDCG_DEPTH) / (place + 2).log(2),
    )
    sums = gains.group_by("list").agg((pl.col("found", "ideal") * pl.col("discount")).sum())
    return float(sums.filter(pl.col("ideal") > 0).select((pl.col("found") / pl.col("ideal")).mean()).item())
