"""What a simulated shop would truly gain if its lists were ordered by a model's scores."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks.runs import Figures
from streaming.simulator import Scenario
from streaming.simulator.traffic import chunks, impression_id
from streaming.simulator.world import Floats, Lists, World


def totals(world: World, lists: Lists) -> Figures:
    """The expected clicks, purchases and revenue of the lists."""
    return {goal: float(values.sum()) for goal, values in world.expected(lists).items()}


def true_gain(scenario: Scenario, scores: pl.DataFrame) -> Figures:
    """Each goal's relative change against the order as shown, for the rows of `evaluate --scores`."""
    world = World(scenario)
    return _gain(world, [(shown, shown.by(score)) for shown, score in _scored(world, scores)])


def best_gain(scenario: Scenario, goal: str, since: int = 0) -> Figures:
    """The same for ordering the lists from the time `since` on by their true expectation of `goal`."""
    world, pairs = World(scenario), []
    for numbers, lists, _ in chunks(world):
        rows = [row for row, number in enumerate(numbers) if scenario.time_of(number) >= since]
        shown = lists.rows(rows).top(scenario.list_size)
        pairs.append((shown, world.best(shown, goal)))
    return _gain(world, pairs)


def arranged(candidates: Lists, ids: list[list[str]]) -> Lists:
    """The lists that show these of their candidates, in this order."""
    items = np.array([[int(item.removeprefix("i")) for item in row] for row in ids])
    same = items[:, :, None] == candidates.items[:, None, :]
    if not same.any(2).all():
        raise ValueError("an item is not among this scenario's candidates for its list")
    return candidates.take(same.argmax(2))


def _scored(world: World, scores: pl.DataFrame) -> Iterator[tuple[Lists, Floats]]:
    """The lists that have scores as they were shown, and those scores."""
    groups = scores.sort("position").group_by("impression_id").agg("item_id", "score")
    left = {key: rest for key, *rest in groups.iter_rows()}
    for numbers, lists, _ in chunks(world):
        ids = [impression_id(world.scenario, number) for number in numbers]
        if rows := [row for row, one in enumerate(ids) if one in left]:
            items, score = zip(*(left.pop(ids[row]) for row in rows), strict=True)
            yield arranged(lists.rows(rows), list(items)), np.array(score)
    if left:
        raise ValueError(f"{len(left)} of the scored lists are not this scenario's")


def _gain(world: World, pairs: list[tuple[Lists, Lists]]) -> Figures:
    before, after = (
        pl.DataFrame([totals(world, lists) for lists in side]) for side in zip(*pairs, strict=True)
    )
    return {
        goal: float(after[goal].sum() / before[goal].sum() - 1)
        for goal in before.columns
        if before[goal].sum()
    }
