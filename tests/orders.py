"""A shop with page views and orders, and no displayed lists. Each user keeps mostly to one aisle."""

import numpy as np
import pytest

from slatewise import clock
from slatewise.clock import DAY
from slatewise.settings import Settings
from tests.serving.homes import feed

AISLES = "garden", "kitchen", "toys", "books", "music", "sport", "pets", "tools"
SIZE, USERS, STEPS = 60, 400, 8  # items in an aisle; each user's views
END = clock.parse_time("2026-06-01")
CUT = END - DAY // 2  # the model has learned only from the events before this time
OWN_PAGE = "account/ann"  # which only she views


def aisle(item_id):
    return item_id.partition("-")[0]


def act(user_id, item_id, timestamp, action="view", **more):
    return {
        "type": "action",
        "action": action,
        "user_id": user_id,
        "item_id": item_id,
        "timestamp": timestamp,
        **more,
    }


def records():
    """No field tells the aisle. A title names a series, which cuts across the aisles."""
    for name in AISLES:
        for at in range(SIZE):
            fields = {
                "title": f"series{at} {'deluxe' if at % 2 else 'basic'} edition",
                "seller": f"s{at % 5}",
            }
            yield {"type": "item", "item_id": f"{name}-{at}", "timestamp": END - 9 * DAY, "fields": fields}


def actions():
    yield from (act("ann", OWN_PAGE, END - 5 * DAY + at * DAY // 4) for at in range(12))
    random, chance = np.random.default_rng(0), 1 / np.arange(3, SIZE + 3)
    for user in range(USERS):
        times = np.sort(random.integers(END - 5 * DAY, END, STEPS)).tolist()
        for timestamp, at in zip(
            times, random.choice(SIZE, STEPS, False, chance / chance.sum()), strict=True
        ):
            visited = user if random.random() < 0.9 else random.integers(len(AISLES))
            item_id = f"{AISLES[visited % len(AISLES)]}-{at}"
            yield act(f"u{user}", item_id, timestamp)
            if at % 5 == 0 and timestamp + clock.HOUR < END:  # only one seller's items are bought
                yield act(f"u{user}", item_id, timestamp + clock.HOUR, "purchase", revenue=10.0 + int(at))


@pytest.fixture(scope="session")
def first_day(tmp_path_factory):
    """The settings of a home with a model of that log, and what `train` returned. Copy it before a change."""
    from training.pipeline import train

    settings = Settings(
        home=tmp_path_factory.mktemp("orders") / "home",
        epochs=4,
        denoise_strength=0.02,
        explore_share=0,
        store_deadline_ms=10_000,
    )
    feed(settings, *records(), *actions())
    return settings, train(settings, until=CUT)
