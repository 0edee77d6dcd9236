"""Two pages that want opposite orders, learned from 1,500 lists, with and without useless tags.

python -m benchmarks.small_logs
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.holdout import Holdout
from benchmarks.runs import CACHE, SEEDS, Figures, Runs, table
from slatewise import clock

TRAINING_LISTS, TEST_LISTS, LIST_SIZE, USERS, ITEMS, VOCABULARY = 1500, 1500, 10, 500, 300, 3000
PAGES = {"outlet": -1.2, "gifts": 1.2}  # the weight of a high price in the logit of a click
INTERCEPT = -2.5
START, GAP = clock.parse_time("2026-05-25"), 3 * clock.MINUTE
CASES = {"two-pages": 0, "useless-tags": 300}  # tags on each item


def messages(tags: int, seed: int) -> Iterator[dict[str, Any]]:
    """Shuffled lists whose clicks depend on the page and the price alone. The tags change no click."""
    random, tagging = np.random.default_rng(seed).spawn(2)
    dearness = random.standard_normal(ITEMS)
    for item in range(ITEMS):
        fields: dict[str, Any] = {"price": round(float(np.exp(3.4 + 0.7 * dearness[item])), 2)}
        if tags:
            fields["tags"] = [f"tag-{tag}" for tag in tagging.choice(VOCABULARY, tags, replace=False)]
        yield {"type": "item", "item_id": f"i{item}", "timestamp": START - GAP, "fields": fields}
    for number in range(TRAINING_LISTS + TEST_LISTS):
        page, items = str(random.choice(list(PAGES))), random.choice(ITEMS, LIST_SIZE, replace=False)
        ids = {"impression_id": f"list-{number}", "user_id": f"u{random.integers(USERS)}"}
        timestamp, shown = START + number * GAP, [f"i{item}" for item in items]
        yield {"type": "impression", **ids, "timestamp": timestamp, "items": shown, "surface": page}
        for item in items[random.logistic(size=LIST_SIZE) < INTERCEPT + PAGES[page] * dearness[items]]:
            yield {"type": "click", **ids, "timestamp": timestamp + 10 * clock.SECOND, "item_id": f"i{item}"}


def small_log(tags: int, seed: int) -> Holdout:
    return Holdout(partial(messages, tags, seed), START + TRAINING_LISTS * GAP)


def run(tags: int, seed: int) -> Figures:
    return small_log(tags, seed).product(seed)


def report(runs: Runs, seeds: Sequence[int] = SEEDS) -> str:
    rows = {
        name: [runs.get(f"{name} seed {seed}", partial(run, tags, seed)) for seed in seeds]
        for name, tags in CASES.items()
    }
    return table("Log", rows, ["AUC", "NDCG@10", "Click rate's AUC"])


if __name__ == "__main__":
    print(report(Runs(CACHE / "small_logs")))
