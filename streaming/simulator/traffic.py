"""Draws a scenario's lists and clicks, and delivers their messages as a real network would."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from random import Random

import numpy as np

from slatewise import clock
from streaming.simulator.scenario import Scenario
from streaming.simulator.visits import MAX_VIEW_LEAD, Clicks, Message, Visits, catalog, draw_clicks
from streaming.simulator.world import Lists, World

CHUNK_ITEMS = 50_000
MAX_LATENESS, MAX_RETRY = 6 * 3_600_000, 60_000  # in milliseconds, as the messages' timestamps are


def traffic(scenario: Scenario) -> Iterator[Message]:
    world = World(scenario)
    return itertools.chain(catalog(world) if scenario.catalog else (), _deliver(scenario, _visits(world)))


def impression_id(scenario: Scenario, number: int) -> str:
    return f"{scenario.end // clock.SECOND:x}-{scenario.seed}-{scenario.episode}-{number}"


def chunks(world: World) -> Iterator[tuple[range, Lists, list[Clicks]]]:
    """The lists' numbers, candidates and clicks. The last chunk may hold more lists than numbers."""
    scenario = world.scenario
    random = np.random.default_rng([scenario.seed, 3, scenario.episode])
    size = CHUNK_ITEMS // scenario.pool
    for first in range(0, scenario.lists, size):
        lists = world.requests(random, size, first)
        clicks = draw_clicks(world, random, lists.top(scenario.list_size))
        yield range(first, min(first + size, scenario.lists)), lists, clicks


def _visits(world: World) -> Iterator[list[Message]]:
    scenario, visits = world.scenario, Visits(world)
    for numbers, lists, clicks in chunks(world):
        for row, number in enumerate(numbers):
            timestamp = scenario.time_of(number) // 1000
            before = visits.before(lists, row, timestamp)
            shown = visits.impression(lists, row, timestamp, impression_id(scenario, number))
            yield [*before, shown, *visits.outcomes(lists.user[row], shown, clicks[row])]


def _deliver(scenario: Scenario, visits: Iterable[list[Message]]) -> Iterator[Message]:
    """Delay and repeat messages. It has its own generator, so that these dials change no event."""
    chance = Random(f"{scenario.seed} {scenario.episode}").random
    under_way: list[tuple[float, int, Message]] = []
    order = itertools.count()
    lead = MAX_VIEW_LEAD if scenario.views else 1
    for visit in visits:
        times = [message["timestamp"] for message in visit if message["type"] in ("impression", "click")]
        earliest = times[0] - lead
        while under_way and under_way[0][0] < earliest:
            yield heapq.heappop(under_way)[2]
        for message in visit:
            arrival = message["timestamp"]
            if message["type"] == "impression" and chance() < scenario.reordered:
                arrival = max(times) + 1
            if chance() < scenario.late:
                arrival += chance() * MAX_LATENESS
            heapq.heappush(under_way, (arrival, next(order), message))
            if chance() < scenario.repeated:
                heapq.heappush(under_way, (arrival + chance() * MAX_RETRY, next(order), message))
    yield from (message for _, _, message in sorted(under_way))
