"""The simulated users and items, and how a user chooses from a list.

Shapes: B lists, L items in a list, F latent factors.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from slatewise.errors import UsageError
from streaming.simulator.scenario import CATEGORIES, Scenario

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

FACTORS, BRANDS, TAGS, TAGS_PER_ITEM, SEGMENTS = 8, 50, 40, 3, 6
DEVICES = ("android", "ios", "web")
SEARCH_STEEPNESS = 1.5
REACH = 2  # an item's neighbours are this many slots to either side
PILOT_ITEMS = 100_000
SELECTED_SHARE = 0.8  # of the slots that the older ranker fills with its category
CANDIDATE_VIEWS = 0.5  # the share of views that are of the coming list's candidates
BROWSED = 8  # any other view is the user's choice among this many items
CLICK_FEE = 0.02  # where nothing is bought, a click earns this share of the price
BAIT_LURE, BAIT_ODDS, DEAR_ODDS = 1.0, -3.0, -0.4  # in the logits of a click, a purchase and a purchase


@dataclass(frozen=True)
class Lists:
    user: Ints  # B
    device: Ints  # B
    search: NDArray[np.bool_]  # B; a search shows one category, the feed any
    items: Ints  # B, L
    match: Floats  # B, L; with this one request, in standard deviations
    viewed: NDArray[np.bool_]  # B, L; just before the list

    def rows(self, rows: list[int]) -> Lists:
        return Lists(**{name: values[rows] for name, values in vars(self).items()})

    def take(self, order: Ints) -> Lists:
        """The same requests, showing the items at the places `order` (B, any length)."""
        at = np.arange(len(order))[:, None], order
        return replace(self, items=self.items[at], match=self.match[at], viewed=self.viewed[at])

    def top(self, count: int) -> Lists:
        return self.take(np.tile(np.arange(count), (len(self.user), 1)))

    def by(self, scores: Floats) -> Lists:
        """Highest score first; ties keep their order."""
        return self.take(np.argsort(-scores, axis=1, kind="stable"))


class World:
    """Depends on the seed and the sizes, never on how much traffic is drawn from it."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.categories = min(scenario.categories, scenario.items // scenario.pool)
        self._draw_items(np.random.default_rng([scenario.seed, 0]))
        self._draw_users(np.random.default_rng([scenario.seed, 1]))
        self._intercept = self._solve_intercept(np.random.default_rng([scenario.seed, 2]))

    def requests(self, random: Generator, count: int, first: int = 0) -> Lists:
        """The candidates for `count` lists from number `first` on, in the engine's order or a random one."""
        scenario, shape = self.scenario, (count, self.scenario.pool)
        search = random.random(count) < scenario.search_share
        stride = np.where(search, self.categories, 1)[:, None]
        items = self._distinct(random, stride, random.integers(stride))
        user = np.searchsorted(self._activity, random.random(count))
        device = random.integers(len(DEVICES), size=count)
        items = random.permuted(items, axis=1)
        # Each effect has a generator of its own, so that turning it on changes nothing else.
        selecting, matching, viewing, ordering = random.spawn(4)
        if first < scenario.selected_lists:
            selected = ~search & (first + np.arange(count) < scenario.selected_lists)
            items = np.where(selected[:, None], self._select(selecting, user, items), items)
        viewed = viewing.random(shape) < scenario.views * CANDIDATE_VIEWS / scenario.pool
        lists = Lists(user, device, search, items, matching.standard_normal(shape), viewed)
        if not scenario.engine:
            return lists
        return lists.by(
            scenario.match * lists.match
            + scenario.quality * self._quality[items]
            - scenario.price_effect * self._dearness[items]
            + scenario.engine_noise * ordering.standard_normal(shape)
        )

    def display(self, random: Generator, count: int, first: int = 0) -> Lists:
        return self.requests(random, count, first).top(self.scenario.list_size)

    def browse(self, random: Generator, user: int) -> list[int]:
        """The items that a user views before a list, other than its candidates."""
        count = random.poisson(self.scenario.views * (1 - CANDIDATE_VIEWS))
        items = np.searchsorted(self._exposure, random.random((count, BROWSED)))
        liking = self._liking(np.full(count, user), items) + random.gumbel(size=items.shape)
        return list(items[np.arange(count), liking.argmax(1)].tolist())

    def expected(self, lists: Lists) -> dict[str, Floats]:
        """The expected clicks, purchases and revenue of each displayed item (B, L), in this order."""
        clicks = self.chances(lists)
        purchases = clicks * self.conversion[lists.items]
        revenue = purchases * self.price[lists.items] + clicks * self.click_fee[lists.items]
        return {"click": clicks, "purchase": purchases, "revenue": revenue}

    def best(self, lists: Lists, goal: str) -> Lists:
        """Ordered by the true chances: the best order for `goal`, unless the items affect each other."""
        return lists.by(self.expected(lists)[goal] / self._seen(lists))

    def chances(self, lists: Lists) -> Floats:
        """The probability of a click on each displayed item (B, L)."""
        scenario, appeal, seen = self.scenario, self._appeal(lists), self._seen(lists)
        if scenario.one_click:
            weight = seen * np.exp(appeal - appeal.max(1, keepdims=True))
            meant, slipped = weight / weight.sum(1, keepdims=True), seen / seen.sum(1, keepdims=True)
        else:
            meant = seen * _sigmoid(appeal + self._intercept)
            slipped = seen * scenario.click_rate / self._mean_seen
        return np.asarray((1 - scenario.accidental) * meant + scenario.accidental * slipped)

    def clicks(self, random: Generator, lists: Lists) -> NDArray[np.bool_]:
        chances = self.chances(lists)
        if self.scenario.one_click:
            chosen = (chances / random.exponential(size=chances.shape)).argmax(1)
            return np.asarray(np.arange(chances.shape[1]) == chosen[:, None])
        return random.random(chances.shape) < chances

    def _distinct(self, random: Generator, stride: Ints, offset: Ints) -> Ints:
        """Candidates in ascending order, from every `stride`-th item after `offset` (both B, 1)."""
        size, items = self.scenario.pool, self.scenario.items
        drawn = np.sort(np.searchsorted(self._exposure, random.random((len(stride), size))) // stride)
        # An item drawn twice gives way to the next one.
        step, last = np.arange(size), (items - 1 - offset) // stride
        distinct = np.minimum(np.maximum.accumulate(drawn - step, axis=1), last - size + 1) + step
        return np.asarray(distinct * stride + offset)

    def _select(self, random: Generator, user: Ints, items: Ints) -> Ints:
        """The older ranker: most slots go to one of the two categories that it has fixed for the user."""
        category = self._assigned[user, random.integers(2, size=len(user))][:, None]
        own = self._distinct(random, np.full_like(category, self.categories), category)
        replaced = (random.random(items.shape) < SELECTED_SHARE) | (self.category[items] == category)
        return np.where(replaced, random.permuted(own, axis=1), items)

    def _liking(self, user: Ints, items: Ints) -> Floats:
        factors = np.einsum("bf,blf->bl", self._user_factors[user], self._item_factors[items])
        categories = self._category_liking[user[:, None], self.category[items]]
        scenario = self.scenario
        return np.asarray(scenario.taste * factors / np.sqrt(FACTORS) + scenario.category_taste * categories)

    def _appeal(self, lists: Lists) -> Floats:
        scenario, items = self.scenario, lists.items
        utility: Floats = (
            self._liking(lists.user, items)
            + scenario.quality * self._quality[items]
            - scenario.price_effect * self._thrift[lists.user, None] * self._dearness[items]
            + scenario.device_effect * self._device_fit[lists.device[:, None], self.category[items]]
            + scenario.match * lists.match
            + scenario.view_effect * lists.viewed
            + BAIT_LURE * self.bait[items]
        )
        around, count = np.zeros_like(utility), np.zeros(items.shape[1])
        for gap in range(1, REACH + 1):
            for here, there in (np.s_[gap:], np.s_[:-gap]), (np.s_[:-gap], np.s_[gap:]):
                around[:, here] += utility[:, there]
                count[here] += 1
        return utility - scenario.context_effect * around / np.maximum(count, 1)

    def _seen(self, lists: Lists) -> Floats:
        bias = self.scenario.position_bias * np.where(lists.search, SEARCH_STEEPNESS, 1.0)
        return np.asarray(np.arange(1.0, lists.items.shape[1] + 1) ** -bias[:, None])

    def _draw_items(self, random: Generator) -> None:
        count = self.scenario.items
        self.category = np.arange(count) % self.categories
        self.brand = random.integers(BRANDS, size=count)
        self.tags = random.integers(TAGS, size=(count, TAGS_PER_ITEM))

        def trait(*shape: int) -> Floats:
            """Unit variance: 70% follows from the attributes, and 30% is the item's own."""
            return np.asarray(
                np.sqrt(0.35) * random.standard_normal((CATEGORIES, *shape))[self.category]
                + np.sqrt(0.2) * random.standard_normal((BRANDS, *shape))[self.brand]
                + np.sqrt(0.15 / TAGS_PER_ITEM) * random.standard_normal((TAGS, *shape))[self.tags].sum(1)
                + np.sqrt(0.3) * random.standard_normal((count, *shape))
            )

        self._item_factors, self._quality = trait(FACTORS), trait()
        self._dearness = random.standard_normal(count)
        self.price = np.round(np.exp(3.4 + 0.7 * self._dearness), 2)
        self._device_fit = random.standard_normal((len(DEVICES), CATEGORIES))
        self._exposure = _zipf(count, self.scenario.item_skew)

        self.bait = trait().argsort().argsort() < round(self.scenario.bait * count)
        rate = self.scenario.purchase_rate
        odds = rate * np.exp(BAIT_ODDS * self.bait + DEAR_ODDS * self._dearness)
        self.conversion = odds / (odds + 1 - rate)
        self.click_fee = self.price * (0 if rate else CLICK_FEE)

    def _draw_users(self, random: Generator) -> None:
        count = self.scenario.users
        self.segment = random.integers(SEGMENTS, size=count)
        shared = random.standard_normal((SEGMENTS, FACTORS))[self.segment]
        self._user_factors = np.sqrt(0.2) * shared + np.sqrt(0.8) * random.standard_normal((count, FACTORS))
        self._thrift = random.gamma(4, 1 / 4, count)
        self._activity = _zipf(count, self.scenario.user_skew)
        # The share of the history that passes before each user logs in.
        self.login = np.where(random.random(count) < self.scenario.logins, random.random(count), -np.inf)
        one, step = random.integers(self.categories, size=count), random.random(count) * (self.categories - 1)
        self._assigned = np.column_stack([one, (one + 1 + step.astype(int)) % self.categories])
        self._category_liking = random.standard_normal((count, self.categories), np.float32)

    def _solve_intercept(self, random: Generator) -> float:
        """Bisect, on a pilot sample, for the intercept that gives the scenario's click rate."""
        pilot = self.display(random, PILOT_ITEMS // self.scenario.pool, self.scenario.selected_lists)
        appeal, seen = self._appeal(pilot), self._seen(pilot)
        self._mean_seen = float(seen.mean())
        if self.scenario.click_rate > self._mean_seen and not self.scenario.one_click:
            raise UsageError(f"click_rate can be at most {self._mean_seen:.3f} with this position_bias")
        low, high = -200.0, 200.0
        while high - low > 1e-3:
            middle = (low + high) / 2
            rate = np.mean(seen * _sigmoid(appeal + middle))
            low, high = (middle, high) if rate < self.scenario.click_rate else (low, middle)
        return low


def _sigmoid(logit: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(logit / 2))


def _zipf(count: int, exponent: float) -> Floats:
    """The cumulative distribution over ranks."""
    total = np.cumsum(np.arange(1.0, count + 1) ** -exponent)
    return np.asarray(total / total[-1])
