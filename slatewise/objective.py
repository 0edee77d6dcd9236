"""What a ranking is for: one goal, revenue, or a weighted sum of them."""

from collections.abc import Collection, Mapping
from functools import reduce
from operator import add
from typing import Annotated, Any

from msgspec import Meta

from slatewise.events import CLICK
from slatewise.names import normal_name

REVENUE = "revenue"

Weight = Annotated[float, Meta(ge=-1e12, le=1e12)]
Objective = (
    Annotated[str, Meta(min_length=1)] | Annotated[dict[str, Weight], Meta(min_length=1, max_length=50)]
)


def weights(objective: Objective | None) -> dict[str, float]:
    """The weight of each goal. No objective means clicks."""
    named = objective if isinstance(objective, dict) else {objective or CLICK: 1.0}
    return {normal_name(goal): weight for goal, weight in named.items()}


def known(wanted: Mapping[str, float], goals: Collection[str]) -> dict[str, float]:
    """The part of an objective that a model has the goals for. With none of them, clicks."""
    return {goal: weight for goal, weight in wanted.items() if goal in goals} or weights(None)


def worth(expected: Mapping[str, Any], wanted: Mapping[str, float]) -> Any:
    """The objective's value, from arrays or columns of each goal's probability and of expected revenue."""
    return reduce(add, [expected[goal] * weight for goal, weight in wanted.items()])


def boosted(scores: Any, by: Any) -> Any:
    """What scores count for in the order, from arrays. A boost above 1 also raises one that is negative."""
    return scores * by ** (1.0 - 2 * (scores < 0))
