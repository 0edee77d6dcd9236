"""Simulated logs on which the default settings must hold. They were fixed before any tuning."""

from dataclasses import replace

from slatewise import clock
from streaming.simulator import Scenario

TEST_LISTS = 5000

_BASE = Scenario(lists=5000 + TEST_LISTS, users=1000, items=1000, end=clock.parse_time("2026-06-01"))

SCENARIOS: dict[str, Scenario] = {
    "one-click": replace(_BASE, one_click=True),
    "one-visit-users": replace(_BASE, users=50_000, user_skew=0.3),
    "rare-items": replace(_BASE, items=100_000),
    "rare-clicks": replace(_BASE, click_rate=0.005, list_size=20),
    "position-bias": replace(_BASE, position_bias=1.5, click_rate=0.05),
    "price-only": replace(_BASE, items=20_000, taste=0, quality=0, device_effect=0, price_effect=1),
    "no-catalog": replace(_BASE, catalog=False, profiles=False),
    "200-lists": replace(_BASE, lists=200 + TEST_LISTS),
}

_PLAIN = replace(_BASE, search_share=0, device_effect=0, context_effect=0)

# Sized on the true chances alone, which gain about 6% of clicks on the first engine and 19% on the second.
STRONG_ENGINE = replace(
    _PLAIN,
    lists=8000 + TEST_LISTS,
    list_size=15,
    items=500,
    days=26,
    click_rate=0.05,
    position_bias=0.6,
    taste=0.4,
    quality=0.3,
    match=1.3,
    engine=True,
    engine_noise=0.2,
    views=2,
    purchase_rate=0.2,
    bait=0.25,
    logins=0.3,
)
WEAK_ENGINE = replace(STRONG_ENGINE, match=0, engine_noise=0.45)
SHOPS = {"strong-engine": STRONG_ENGINE, "weak-engine": WEAK_ENGINE}

# Users choose by category alone. The twins differ only in their training lists.
SHUFFLED = replace(
    _PLAIN,
    lists=9000 + TEST_LISTS,
    list_size=10,
    users=500,
    items=200,
    categories=8,
    user_skew=0,
    item_skew=0,
    one_click=True,
    category_taste=1.5,
    taste=0,
    quality=0,
    price_effect=0,
    accidental=0,
)
SELECTED = replace(SHUFFLED, selected_lists=9000)

NEW_ITEMS = replace(_BASE, lists=5000, users=300, items=500)


def cut(scenario: Scenario) -> int:
    """Train on the events before this time, and test on the lists from it on."""
    return scenario.time_of(scenario.lists - TEST_LISTS)
