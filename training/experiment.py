"""The report of an A/B test. Users were randomised, not lists, so the user is every interval's unit."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

from slatewise.events import CLICK
from slatewise.objective import REVENUE, weights, worth
from slatewise.registry import INCOMING, Experiment
from slatewise.settings import Settings
from slatewise.slate import Slate
from training.sequential import Difference, Estimate, Ratio, difference, estimate, share_p_value

SPLIT_ALARM = 0.001

# A user's totals go by these names and those of the goals, which have no capitals.
USERS, LISTS, SHOWN, OBJECTIVE = "USERS", "LISTS", "SHOWN", "OBJECTIVE"
_Totals = defaultdict[str, float]
_Figure = tuple[str, str, int]  # one total over another, and the scale


class Arm(Struct, frozen=True):
    """`click_rate` and `goals` are per displayed item, and an impression is one displayed list."""

    model_version: str
    users: int
    impressions: int
    clicks: int
    revenue: float
    click_rate: Estimate
    revenue_per_thousand: Estimate
    goals: dict[str, Estimate]
    objective: Estimate


class Split(Struct, frozen=True):
    """The challenger's share of the users. If it is not `ok`, logging or assignment is at fault."""

    expected: float
    observed: float
    p_value: float
    ok: bool


class Comparison(Struct, frozen=True):
    """`weights` are the objective's. Until `final_at`, actions may still be credited to the newest lists."""

    control: Arm
    challenger: Arm
    click_rate: Difference
    revenue_per_thousand: Difference
    goals: dict[str, Difference]
    objective: Difference
    weights: dict[str, float]
    split: Split
    impressions_left_out: int
    recommendations_left_out: int
    final_at: int | None


def credit_window(settings: Settings) -> int:
    """How long after a list it can be credited with an action: a late click, then a late purchase."""
    return settings.window + settings.goal_window


def compare(experiment: Experiment, slates: Iterable[tuple[str, Slate]], settings: Settings) -> Comparison:
    """`slates` come user by user. A list's arm is its `model_version`, or else that of its answer."""
    arms = {version: _Sums() for version in (experiment.control, experiment.challenger)}
    wanted, end = weights(settings.objective), experiment.stopped or math.inf
    lists = recommendations = newest = 0
    for user_id, pairs in groupby(slates, itemgetter(0)):
        totals: dict[str, _Totals] = defaultdict(lambda: defaultdict(float, {USERS: 1.0}))
        for _, slate in pairs:
            if not (slate.items and experiment.started <= slate.timestamp < end):
                continue
            if experiment.challenger == INCOMING and slate.answer and slate.answer.retrieved:
                recommendations += 1  # they have no incoming order, so both arms got the model's
                continue
            lists += 1
            if (label := slate.model_version or (slate.answer and slate.answer.model_version) or "") in arms:
                add_list(totals[label], slate, settings.window)
                newest = max(newest, slate.timestamp)
        if totals:
            # A replica takes a moment to learn of an experiment. Who saw both counts in the assigned arm.
            version = next(iter(totals)) if len(totals) == 1 else experiment.version_for(user_id)
            totals[version][OBJECTIVE] = worth(totals[version], wanted)
            arms[version].add(totals[version])

    old, new = arms.values()
    goals = [CLICK, *sorted((old.names | new.names) - {USERS, LISTS, SHOWN, OBJECTIVE, REVENUE, CLICK})]
    figures: dict[str, _Figure] = {goal: (goal, SHOWN, 1) for goal in goals}
    figures[REVENUE] = REVENUE, LISTS, 1000
    figures[OBJECTIVE] = (OBJECTIVE, LISTS, 1000) if REVENUE in wanted else (OBJECTIVE, SHOWN, 1)
    changes = {
        name: difference(old.ratio(figure), new.ratio(figure), more_is_better=wanted.get(name, 0) >= 0)
        for name, figure in figures.items()
    }
    control, challenger = (
        _arm(experiment.control, old, new, figures),
        _arm(experiment.challenger, new, old, figures),
    )
    return Comparison(
        control,
        challenger,
        changes[CLICK],
        changes[REVENUE],
        {goal: changes[goal] for goal in goals},
        changes[OBJECTIVE],
        wanted,
        _split(experiment.share, control, challenger),
        lists - control.impressions - challenger.impressions,
        recommendations,
        newest + credit_window(settings) if newest else None,
    )


def add_list(totals: _Totals, slate: Slate, window: int) -> None:
    totals[LISTS] += 1
    totals[SHOWN] += len(slate.items)
    totals[CLICK] += len(slate.joined(window))
    totals[REVENUE] += sum(slate.revenue().values())
    for goal, _ in {(action.action, action.item_id) for action in slate.actions}:
        if goal not in (CLICK, REVENUE):
            totals[goal] += 1


class _Sums:
    """An arm, as the sums over its users of products of their totals. Memory does not grow with the users."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._products: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._magnitudes: _Totals = defaultdict(float)

    def add(self, totals: _Totals) -> None:
        for name, total in totals.items():
            if total:
                self.names.add(name)
                self._magnitudes[name] += abs(total)
                for other in {USERS, LISTS, SHOWN, name}:
                    self._products[name, other] += total * totals[other]

    def total(self, name: str) -> float:
        return self._products[name, USERS]

    def ratio(self, figure: _Figure) -> Ratio:
        (x, y, scale), products = figure, self._products
        squares = scale**2 * products[x, x], scale * products[x, y], products[y, y]
        return Ratio(
            self.total(USERS), scale * self.total(x), self.total(y), *squares, scale * self._magnitudes[x]
        )


def _arm(version: str, sums: _Sums, other: _Sums, figures: dict[str, _Figure]) -> Arm:
    users, lists, clicks = (int(sums.total(name)) for name in (USERS, LISTS, CLICK))
    goals = {name: estimate(sums.ratio(figure), other.ratio(figure)) for name, figure in figures.items()}
    income, objective = goals.pop(REVENUE), goals.pop(OBJECTIVE)
    return Arm(version, users, lists, clicks, sums.total(REVENUE), goals[CLICK], income, goals, objective)


def _split(share: float, control: Arm, challenger: Arm) -> Split:
    if not (users := control.users + challenger.users):
        return Split(share, math.nan, math.nan, ok=True)
    p_value = share_p_value(challenger.users, users, share)
    return Split(share, challenger.users / users, p_value, ok=p_value >= SPLIT_ALARM)
