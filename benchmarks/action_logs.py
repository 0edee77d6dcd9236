"""Two public logs as actions alone, cut by time, with the questions that a recommender is asked of them."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from slatewise.clock import SECOND

K = 10
CASES = 3000
PERIODS = {"validation": (0.8, 0.9), "test": (0.9, 1.0)}  # as shares of the actions, in order of time


class Case(NamedTuple):
    """`history` is oldest first. Its items are never recommended, and are never among the `wanted`."""

    timestamp: int
    history: list[int]
    times: list[int]
    wanted: set[int]


def movielens(wheel: Path) -> pl.DataFrame:
    with zipfile.ZipFile(wheel).open("recbole/dataset_example/ml-100k/ml-100k.inter") as file:
        rows = pl.read_csv(file.read(), separator="\t", new_columns=["user", "item", "rating", "timestamp"])
    return rows.select("user", "item", pl.col("timestamp") * SECOND)


def kuairand(folder: Path) -> pl.DataFrame:
    rows = pl.read_parquet(folder / "actions.parquet").filter(action="long_view")
    return rows.select(user="user_id", item="item_id", timestamp=pl.col("timestamp").dt.epoch("us"))


class Period:
    """A model learns from the actions before `cut`. Only the items that those have can be recommended."""

    def __init__(self, actions: pl.DataFrame, name: str) -> None:
        numbered = actions.with_columns(pl.col("user", "item").rank("dense").cast(pl.Int64) - 1)
        numbered = numbered.sort("timestamp", maintain_order=True)
        self.cut, end = (int(np.quantile(numbered["timestamp"], share)) + 1 for share in PERIODS[name])
        self.actions = numbered.filter(pl.col("timestamp") < end)
        self.earlier = self.actions.filter(pl.col("timestamp") < self.cut)
        self.known = np.bincount(self.earlier["item"], minlength=numbered["item"].n_unique()) > 0
        by_user = self.actions.group_by("user", maintain_order=True).agg("item", "timestamp")
        self._users: list[tuple[list[int], list[int]]] = by_user.drop("user").rows()

    def at_the_cut(self) -> list[Case]:
        """For users with a history, all that they go on to choose in the period."""
        return _drawn([self._case(items, times, self.cut, None) for items, times in self._users])

    def next_actions(self) -> list[Case]:
        """For a user who is about to act, what they choose at that time."""
        return _drawn(
            [
                self._case(items, times, now, now)
                for items, times in self._users
                for now in sorted({time for time in times if time >= self.cut})
            ]
        )

    def _case(self, items: list[int], times: list[int], now: int, last: int | None) -> Case:
        start, end = np.searchsorted(times, [now, 2**62 if last is None else last + 1])
        wanted = {item for item in items[start:end] if self.known[item]}
        return Case(now, items[:start], times[:start], wanted.difference(items[:start]))


def measure(cases: Sequence[Case], recommend: Callable[[Case], Sequence[int]]) -> np.ndarray:
    """Each case's recall and NDCG. Recall is of as many as ten slots could hold."""
    discounts, found = 1 / np.log2(np.arange(K) + 2), np.zeros((len(cases), 2))
    for row, case in zip(found, cases, strict=True):
        hits, most = np.array([item in case.wanted for item in recommend(case)]), min(K, len(case.wanted))
        row[:] = hits.sum() / most, discounts[: len(hits)] @ hits / discounts[:most].sum()
    return found


def _drawn(cases: list[Case]) -> list[Case]:
    cases = [case for case in cases if case.history and case.wanted]
    chosen = np.random.default_rng(0).permutation(len(cases))[:CASES]
    return sorted((cases[at] for at in chosen), key=lambda case: case.timestamp)
