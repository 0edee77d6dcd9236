"""The recommendations that never-shown twins of well-liked items get before the next training.

python -m benchmarks.new_items
"""

from collections import Counter
from dataclasses import replace
from functools import partial

from benchmarks.holdout import Holdout, import_messages, slatewise
from benchmarks.runs import CACHE, SEEDS, Figures, Runs, table
from benchmarks.scenarios import NEW_ITEMS
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import RankRequest
from streaming.simulator import Scenario, simulate
from streaming.simulator.visits import Message

TWINS, REQUESTS, SLOTS, PRIOR_DISPLAYS = 20, 300, 10, 50


def best_liked(messages: list[Message]) -> list[str]:
    shown = Counter(item for one in messages if one["type"] == "impression" for item in one["items"])
    clicks = Counter(one["item_id"] for one in messages if one["type"] == "click")
    return sorted(clicks, key=lambda item: -clicks[item] / (shown[item] + PRIOR_DISPLAYS))[:TWINS]


def run(scenario: Scenario, requests: int = REQUESTS) -> Figures:
    """Slots in recommendations with the default exploration. No outcome is fed back."""
    messages, trained = list(simulate(scenario)), scenario.end + clock.HOUR
    log, originals = Holdout(lambda: messages, trained), best_liked(messages)
    home = log.settings.home
    slatewise("train", "--until", trained, "--seed", scenario.seed, "--home", home)
    twins = [
        one | {"item_id": f"twin-{one['item_id']}", "timestamp": trained}
        for one in messages
        if one["type"] == "item" and one["item_id"] in originals
    ]
    import_messages(home, twins)
    scorer, slots = Scorer(log.settings, seed=scenario.seed), Counter[str]()
    for number in range(requests):
        request = RankRequest(f"u{number % scenario.users}", k=SLOTS, surface="feed")
        slots.update(item.item_id for item in scorer.rank(request, trained + clock.HOUR).items)
    return {
        "Twins": sum(slots[twin["item_id"]] for twin in twins),
        "Originals": sum(slots[item] for item in originals),
        "All": slots.total(),
    }


if __name__ == "__main__":
    runs = Runs(CACHE / "new_items")
    found = [runs.get(f"seed {seed}", partial(run, replace(NEW_ITEMS, seed=seed))) for seed in SEEDS]
    print(table("Slots", {f"{TWINS} twins": found}, ["Twins", "Originals", "All"]))
