"""The messages of a visit: what a user does before a list, the list, and what comes of it.

Times here are in milliseconds, as the messages' timestamps are.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from streaming.simulator.world import DEVICES, Lists, World

Message = dict[str, Any]
Clicks = list[tuple[int, float]]  # of one list: each item, and how long after the list

MEAN_CLICK_DELAY, MAX_CLICK_DELAY = 15_000, 300_000
MIN_VIEW_LEAD, MAX_VIEW_LEAD = 5_000, 600_000
MIN_PURCHASE_DELAY, MEDIAN_PURCHASE_DELAY, MAX_PURCHASE_DELAY = 120_000, 2 * 3_600_000, 5 * 86_400_000
PURCHASE_DELAY_SPREAD = 2.0  # the standard deviation of its logarithm
NAMED_SHARE = 0.2  # of the purchases name their list


def catalog(world: World) -> Iterator[Message]:
    timestamp = world.scenario.time_of(0) // 1000 - 1
    for item, tags in enumerate(world.tags):
        fields = {
            "category": f"category-{world.category[item]}",
            "brand": f"brand-{world.brand[item]}",
            "tags": [f"tag-{tag}" for tag in sorted(set(tags.tolist()))],
            "price": float(world.price[item]),
        }
        yield {"type": "item", "item_id": f"i{item}", "timestamp": timestamp, "fields": fields}


def draw_clicks(world: World, random: Generator, lists: Lists) -> list[Clicks]:
    rows, slots = np.nonzero(world.clicks(random, lists))
    delays = np.minimum(1000 + random.exponential(MEAN_CLICK_DELAY, len(rows)), MAX_CLICK_DELAY)
    clicks: list[Clicks] = [[] for _ in lists.user]
    for row, item, delay in zip(
        rows.tolist(), lists.items[rows, slots].tolist(), delays.tolist(), strict=True
    ):
        clicks[row].append((item, delay))
    return clicks


class Visits:
    """Writes visits in time order, and remembers who has come before."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._scenario = scenario = world.scenario
        self._viewing, self._buying = np.random.default_rng([scenario.seed, 4, scenario.episode]).spawn(2)
        self._known = bytearray(scenario.users)
        start, self._end = scenario.time_of(0) // 1000, scenario.end // 1000
        self._login = np.maximum(start + world.login * (self._end - start), 0).astype(np.int64)

    def user_id(self, user: int, timestamp: int) -> str:
        """The device's id until the user logs in, and the account's from then on."""
        return f"anon-{user * 2654435761 % 2**32:08x}" if timestamp < self._login[user] else f"u{user}"

    def before(self, lists: Lists, row: int, timestamp: int) -> list[Message]:
        """The views that lead up to a list. A new user also brings their record and their later login."""
        user, messages = int(lists.user[row]), []
        if self._scenario.views:
            viewed = lists.items[row, lists.viewed[row]].tolist() + self._world.browse(self._viewing, user)
            for item in viewed:
                lead = int(self._viewing.integers(MIN_VIEW_LEAD, MAX_VIEW_LEAD))
                messages.append(self._action("view", user, item, timestamp - lead))
        if not self._known[user]:
            self._known[user], login = True, int(self._login[user])
            account: Message = {"user_id": f"u{user}", "timestamp": max(login, timestamp - 1)}
            if login > timestamp - MAX_VIEW_LEAD:
                messages.append(
                    {"type": "identify", **account, "anonymous_id": self.user_id(user, login - 1)}
                )
            if self._scenario.profiles:
                profile = {"segment": f"segment-{self._world.segment[user]}"}
                messages.append({"type": "user", **account, "fields": profile})
        return messages

    def impression(self, lists: Lists, row: int, timestamp: int, impression_id: str) -> Message:
        items = lists.items[row, : self._scenario.list_size].tolist()
        fields = {"device": DEVICES[lists.device[row]]}
        if lists.search[row]:
            fields["query"] = f"category-{self._world.category[items[0]]}"
        return {
            "type": "impression",
            "impression_id": impression_id,
            "user_id": self.user_id(int(lists.user[row]), timestamp),
            "timestamp": timestamp,
            "items": [f"i{item}" for item in items],
            "fields": fields,
            "surface": "search" if lists.search[row] else "feed",
        }

    def outcomes(self, user: int, impression: Message, clicks: Clicks) -> Iterator[Message]:
        """The clicks, and those of their purchases that come before the history ends."""
        world, random = self._world, self._buying
        ids = {name: impression[name] for name in ("impression_id", "user_id")}
        for item, delay in clicks:
            timestamp = impression["timestamp"] + int(delay)
            fee = {} if self._scenario.purchase_rate else {"revenue": round(float(world.click_fee[item]), 2)}
            yield {"type": "click", **ids, "timestamp": timestamp, "item_id": f"i{item}", **fee}
            if random.random() >= world.conversion[item]:
                continue
            wait = random.lognormal(math.log(MEDIAN_PURCHASE_DELAY), PURCHASE_DELAY_SPREAD)
            timestamp += int(min(MIN_PURCHASE_DELAY + wait, MAX_PURCHASE_DELAY))
            named = {"impression_id": ids["impression_id"]} if random.random() < NAMED_SHARE else {}
            if timestamp < self._end:
                purchase = self._action("purchase", user, item, timestamp)
                yield purchase | named | {"revenue": float(world.price[item])}

    def _action(self, name: str, user: int, item: int, timestamp: int) -> Message:
        ids = {"user_id": self.user_id(user, timestamp), "item_id": f"i{item}"}
        return {"type": "action", "action": name, **ids, "timestamp": timestamp}
