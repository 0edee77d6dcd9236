"""How often the click lift's interval holds the true lift, and how far a week of swaps narrows it.

python -m benchmarks.lift [--logs N] [--weeks N]
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.holdout import Holdout
from benchmarks.runs import CACHE, Figures, Runs, table
from benchmarks.scenarios import SHOPS
from benchmarks.served import ServedShop
from benchmarks.shops import judge
from serving.answer_record import completed
from serving.exploration import Selection, explore_rarely
from slatewise.api import RankRequest
from slatewise.events import Answer
from slatewise.registry import INCOMING
from streaming.simulator import Scenario, simulate
from streaming.simulator.visits import Message, catalog

LOGS, TRAINING_LISTS, TEST_LISTS, DAYS = 40, 2000, 1500, 21
CURVES = 0.3, 1.0  # the least and the greatest exponent
WEEK_LISTS, WEEK_TEST_LISTS = 49_000, 14_000  # 7,000 lists a day; a week has about 1,000 swaps
COLUMNS = ("Holds", "Width", "True", "Error")


def small_shop(number: int, logs: int, lists: int, days: float) -> Scenario:
    """The engines take turns, and the curves are evenly spaced."""
    shop, bias = list(SHOPS.values())[number % len(SHOPS)], float(np.linspace(*CURVES, logs)[number])
    return replace(shop, seed=number, position_bias=bias, lists=lists, days=days)


def with_answers(scenario: Scenario, swaps: bool) -> Iterator[Message]:
    """The engine's order, passed on by the server with its default share of swaps or with none."""
    shop, random = ServedShop(scenario), np.random.default_rng([scenario.seed, 6])

    def ranker(request: RankRequest, now: int, impression_id: str) -> tuple[list[str], Answer]:
        items = list(map(str, request.items or ()))
        asked = request.fields or {}, request.surface or "", INCOMING
        answer = Answer(str(request.user_id), impression_id, now, items, None, *asked)
        best = items[: request.k]
        selection = explore_rarely(best, None, random) if swaps else Selection(best)
        return selection.ids, completed(answer, selection)

    yield from catalog(shop.world)
    for number, candidates in shop.requests():
        yield from shop.before(number, candidates)
        yield from shop.show(number, candidates, ranker)[1]


def interval(scenario: Scenario, training_lists: int, swaps: bool | None = None) -> Figures:
    """`swaps` is None for a log from before Slatewise, which has no records of answers."""
    messages = partial(simulate, scenario) if swaps is None else partial(with_answers, scenario, swaps)
    log = Holdout(messages, scenario.time_of(training_lists))
    found = judge(scenario, log, log.train(scenario.seed)["model_version"], "click")
    true, low, high = found["True clicks"], found["Low"], found["High"]
    return {
        "Holds": float(low <= true <= high),
        "Width": high - low,
        "True": true,
        "Error": found["Estimated"] - true,
    }


def report(runs: Runs, logs: int = LOGS, weeks: int = 2) -> str:
    rows: dict[str, list[Figures]] = {}
    for number in range(logs):
        scenario = small_shop(number, logs, TRAINING_LISTS + TEST_LISTS, DAYS)
        found = runs.get(f"log {number} of {logs}", partial(interval, scenario, TRAINING_LISTS))
        for name in "Small logs", f"Small logs, {list(SHOPS)[number % len(SHOPS)]}":
            rows.setdefault(name, []).append(found)
    lists = WEEK_LISTS + WEEK_TEST_LISTS
    for number in range(weeks):
        scenario = replace(small_shop(number, weeks, lists, 7 * lists / WEEK_LISTS), position_bias=0.6)
        for name, swaps in ("without", False), ("with", True):
            found = runs.get(f"week {number} {name} swaps", partial(interval, scenario, WEEK_LISTS, swaps))
            rows.setdefault(f"A week of {WEEK_LISTS:,} lists {name} swaps", []).append(found)
    return table("Click lift", {f"{name} ({len(found)})": found for name, found in rows.items()}, COLUMNS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--logs", type=int, default=LOGS, help="small logs")
    parser.add_argument("--weeks", type=int, default=2, help="shops that run a week with swaps and without")
    print(report(Runs(CACHE / "lift"), **vars(parser.parse_args())))
