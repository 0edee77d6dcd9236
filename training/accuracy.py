"""How good predictions are, from sums that merge across chunks and shards."""

import math

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

NDCG_DEPTH = 10
BINS = 2**18  # the AUC is exact up to so many distinct predictions, and within 1e-5 beyond


class Metrics(Struct, frozen=True):
    """NaN stands for a figure that these rows do not define."""

    rows: int
    lists: int
    clicks: int
    auc: float
    log_loss: float
    ndcg: float
    predicted_over_actual: float


class MetricTally:
    """Its size is bounded, however many rows it takes."""

    def __init__(self) -> None:
        self._rows = self._lists = self._clicks = self._clicked_lists = 0
        self._loss = self._predicted = self._ndcg = 0.0
        self._finite, self._histogram = True, _Histogram()

    def add(self, rows: pl.DataFrame) -> MetricTally:
        """`rows` are whole lists, with a displayed item's `list` (any key), `clicked`, `score` and `ctr`.

        NDCG is taken on `score`, over the lists that have a click, and the rest on `ctr`.
        """
        self._rows += len(rows)
        self._lists += rows["list"].n_unique()
        self._clicks += int(rows["clicked"].sum())
        self._finite &= (rows["ctr"].is_finite() & rows["score"].is_finite()).all()
        if self._finite and len(rows):
            clicked, ctr = rows["clicked"].to_numpy() > 0, rows["ctr"].cast(pl.Float64).to_numpy()
            self._histogram.add(ctr, clicked)
            ctr = ctr.clip(1e-9, 1 - 1e-9)
            self._loss -= float(np.log(np.where(clicked, ctr, 1 - ctr)).sum())
            self._predicted += float(ctr.sum())
            ndcg = _ndcg(rows)
            self._ndcg += float(ndcg.sum())
            self._clicked_lists += len(ndcg)
        return self

    def merge(self, other: MetricTally) -> None:
        self._rows += other._rows
        self._lists += other._lists
        self._clicks += other._clicks
        self._clicked_lists += other._clicked_lists
        self._loss += other._loss
        self._predicted += other._predicted
        self._ndcg += other._ndcg
        self._finite &= other._finite
        self._histogram.merge(other._histogram)

    def metrics(self) -> Metrics:
        rows, clicks = self._rows, self._clicks
        if not rows or not self._finite:
            return Metrics(rows, self._lists, clicks, math.nan, math.nan, math.nan, math.nan)
        return Metrics(
            rows,
            self._lists,
            clicks,
            self._histogram.auc() if 0 < clicks < rows else math.nan,
            self._loss / rows,
            self._ndcg / self._clicked_lists if clicks else math.nan,
            self._predicted / clicks if clicks else math.nan,
        )


def measure(rows: pl.DataFrame) -> Metrics:
    return MetricTally().add(rows).metrics()


def as_baseline(rows: pl.DataFrame) -> pl.DataFrame:
    """With each item's smoothed click rate in the model's place."""
    return rows.with_columns(score="baseline", ctr="baseline")


def as_shown(rows: pl.DataFrame) -> pl.DataFrame:
    """With the order as shown in the model's place. It gives no probabilities: see `order_only`."""
    top_first = 1 / pl.col("position")
    return rows.with_columns(score=top_first, ctr=top_first)


def order_only(metrics: Metrics) -> Metrics:
    return replace(metrics, log_loss=math.nan, predicted_over_actual=math.nan)


class _Histogram:
    """Rows and clicks by prediction. A bin is the leading bits of a float, as many as BINS allows."""

    def __init__(self) -> None:
        self._bins, self._counts = np.zeros(0, np.uint64), np.zeros((0, 2), np.int64)
        self._dropped = 0  # bits

    def add(self, predictions: np.ndarray, clicked: np.ndarray) -> None:
        bits = (predictions + 0.0).view(np.uint64)
        rising = np.where(predictions < 0, ~bits, bits | np.uint64(2**63))
        self._take(rising, np.column_stack([~clicked, clicked]), 0)

    def merge(self, other: _Histogram) -> None:
        if len(other._bins):
            self._take(other._bins, other._counts, other._dropped)

    def auc(self) -> float:
        unclicked, clicked = self._counts.T.astype(float)
        return float((clicked * (unclicked.cumsum() - unclicked / 2)).sum() / clicked.sum() / unclicked.sum())

    def _take(self, bins: np.ndarray, counts: np.ndarray, dropped: int) -> None:
        bins, counts = np.concatenate([self._bins, bins]), np.concatenate([self._counts, counts])
        order = bins.argsort(kind="stable")
        bins = bins[order]
        differences = bins[1:] ^ bins[:-1]
        self._dropped = max(self._dropped, dropped)
        if len(differences) >= BINS:
            self._dropped = max(self._dropped, int(np.partition(differences, -BINS)[-BINS]).bit_length())
        starts = np.append(0, np.flatnonzero(differences >> np.uint64(self._dropped)) + 1)
        self._bins, self._counts = bins[starts], np.add.reduceat(counts[order], starts)


def _ndcg(rows: pl.DataFrame) -> np.ndarray:
    """Of each list with a click. Equal scores share their clicks, so the order as shown earns nothing."""
    place = pl.int_range(pl.len()).over("list")
    clicked = rows.select("list", "clicked", "score").filter(pl.col("clicked").sum().over("list") > 0)
    gains = clicked.sort("list", "score", descending=True).select(
        "list",
        found=pl.col("clicked").mean().over("list", "score"),
        ideal=place < pl.col("clicked").sum().over("list"),
        discount=(place < NDCG_DEPTH) / (place + 2).log(2),
    )
    sums = gains.group_by("list", maintain_order=True).agg(
        (pl.col("found", "ideal") * pl.col("discount")).sum()
    )
    return (sums["found"] / sums["ideal"]).to_numpy()
