"""True clicks in a simulated shop's search, whose queries never recur, against the order of BM25.

python -m benchmarks.search

A searcher wants a kind of product, and may want a colour, a material and a brand. A click goes with how many
of those wishes an item meets, its quality and the searcher's taste in brands. Titles name some attributes,
and descriptions the others, along with things that the item is not.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from benchmarks.holdout import Holdout, slatewise
from benchmarks.runs import CACHE, SEEDS, Figures, Runs, table
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import RankRequest
from slatewise.settings import Settings

ITEMS, USERS, LISTS, TESTED = 4000, 600, 5000, 500
CANDIDATES, SLOTS = 30, 10
VALUES = 40, 12, 10, 30  # kinds, colours, materials, brands
MISSED = np.array([4.0, 1.5, 1.0, 1.5])  # what each unmet wish takes from the logit
FILLERS = 500
SEEN = np.arange(1, SLOTS + 1) ** -0.6
END = clock.parse_time("2026-06-01")
TRIALS = list(product((0.3, 1.2, 3.0), (0.0, 0.4, 0.75), (1, 2, 4)))  # BM25's k1, b and weight of the title

Array = NDArray[Any]


class Search(NamedTuple):
    user: int
    wishes: Array  # -1 where any value will do
    query: str


class Shop:
    def __init__(self, seed: int, items: int = ITEMS, users: int = USERS) -> None:
        self.random = random = np.random.default_rng(seed)
        syllables = ["".join(pair) for pair in product("bdfgklmnprtvz", "aiou")]
        made_up = random.permutation(["".join(three) for three in product(syllables, repeat=3)]).tolist()
        self._words = [[made_up.pop() for _ in range(count)] for count in VALUES]
        self._fillers, self._asked = [made_up.pop() for _ in range(FILLERS)], set[frozenset[str]]()
        self._traits = random.integers(VALUES, size=(items, len(VALUES)))
        self._quality, self._taste = random.normal(0, 0.5, items), random.normal(0, 0.5, (users, VALUES[-1]))
        self.records = [self._describe(traits, made_up.pop()) for traits in self._traits]

    def search(self) -> Search:
        """No two have the same words."""
        random = self.random
        while True:
            wanted = random.random(len(VALUES)) < (1, 0.6, 0.4, 0.3)
            wishes = np.where(wanted, self._traits[random.integers(len(self._traits))], -1)
            typed = [self._words[at][value] for at, value in enumerate(wishes) if value >= 0]
            typed += self._filling(random.integers(2))
            if (key := frozenset(typed)) not in self._asked:
                self._asked.add(key)
                return Search(
                    int(random.integers(len(self._taste))), wishes, " ".join(random.permutation(typed))
                )

    def chances(self, search: Search, items: Array) -> Array:
        traits = self._traits[items]
        missed = ((traits != search.wishes) & (search.wishes >= 0)) @ MISSED
        return np.asarray(
            expit(self._quality[items] + self._taste[search.user, traits[:, -1]] - missed - 0.5)
        )

    def clicks(self, searches: list[Search], order: Callable[[Search], Array]) -> float:
        """Expected in the first slots, for each search."""
        shown = [self.chances(search, order(search)[:SLOTS]) for search in searches]
        return float(np.mean([chances @ SEEN[: len(chances)] for chances in shown]))

    def _describe(self, traits: Array, name: str) -> dict[str, str]:
        random, own = self.random, [self._words[at][value] for at, value in enumerate(traits)]
        in_title = random.random(len(own)) < (1, 0.7, 0.4, 0.8)
        others = [random.choice(values) for values in self._words for _ in range(random.poisson(0.7))]
        described = [
            word for word, named in zip(own, in_title, strict=True) if not named or random.random() < 0.5
        ]
        return {
            "title": " ".join([*np.array(own)[in_title], name, *self._filling(random.integers(3))]),
            "description": " ".join(
                random.permutation(described + others + self._filling(random.integers(5, 40)))
            ),
        }

    def _filling(self, count: Any) -> list[str]:
        return [self._fillers[int(FILLERS**share) - 1] for share in self.random.random(count)]


class BM25:
    """With the title's words counted several times, as BM25F does."""

    def __init__(self, records: list[dict[str, str]], k1: float, b: float, title: int) -> None:
        documents = [Counter(one["title"].split() * title + one["description"].split()) for one in records]
        lengths = np.array([document.total() for document in documents])
        self._norms, self._postings = k1 * (1 - b + b * lengths / lengths.mean()), dict[str, Any]()
        for item, document in enumerate(documents):
            for word, count in document.items():
                self._postings.setdefault(word, []).append((item, count))
        self._postings = {word: np.array(found).T for word, found in self._postings.items()}

    def __call__(self, search: Search) -> Array:
        scores = np.zeros(len(self._norms))
        for items, counts in (
            self._postings[word] for word in search.query.split() if word in self._postings
        ):
            rarity = np.log1p((len(scores) - len(items) + 0.5) / (len(items) + 0.5))
            scores[items] += rarity * counts / (counts + self._norms[items])
        return np.argsort(-scores, kind="stable")[:CANDIDATES]


def log(shop: Shop, engine: BM25, lists: int) -> Iterator[dict[str, Any]]:
    """A week of the engine's own lists."""
    start = END - 7 * clock.DAY
    for item, fields in enumerate(shop.records):
        yield {"type": "item", "item_id": item, "fields": fields, "timestamp": start - 1}
    for number in range(lists):
        search, now = shop.search(), start + number * 7 * clock.DAY // lists
        ids, shown = {"user_id": search.user, "impression_id": number}, engine(search)[:SLOTS]
        yield {
            "type": "impression",
            **ids,
            "timestamp": now,
            "items": shown.tolist(),
            "fields": {"query": search.query},
        }
        for item in shown[shop.random.random(SLOTS) < SEEN * shop.chances(search, shown)].tolist():
            yield {"type": "click", **ids, "timestamp": now + clock.SECOND, "item_id": item}


def ranked(scorer: Scorer, engine: BM25 | None, search: Search) -> Array:
    """The engine's candidates, or without an engine the catalogue's."""
    items = None if engine is None else engine(search).tolist()
    request = RankRequest(search.user, items, query=search.query, k=SLOTS, explore=0)
    return np.array([int(item.item_id) for item in scorer.rank(request, END + clock.HOUR).items], int)


def run(seed: int) -> Figures:
    """Each figure is the change in true clicks against BM25 at its best settings for other searches."""
    shop = Shop(seed)
    validation, tested = ([shop.search() for _ in range(TESTED)] for _ in range(2))
    engine = max((BM25(shop.records, *trial) for trial in TRIALS), key=partial(shop.clicks, validation))
    messages, usual = list(log(shop, engine, LISTS)), shop.clicks(tested, engine)

    def truly_best(search: Search) -> Array:
        return (items := engine(search))[np.argsort(-shop.chances(search, items))]

    def gains(name: str, settings: Settings) -> Figures:
        sources, scorer = {"reranking": engine, "searching": None}, Scorer(settings)
        return {
            f"{name}, {how}": shop.clicks(tested, partial(ranked, scorer, one))
            for how, one in sources.items()
        }

    found = {"The true chances, reranking": shop.clicks(tested, truly_best)}
    for name, kept in ("Without queries in the log", {"fields": {}}), ("Slatewise", {}):
        own = [one | kept if one["type"] == "impression" else one for one in messages]
        holdout = Holdout(own.__iter__, END)
        if kept:
            found |= gains("Before any model", holdout.settings)
        slatewise("promote", holdout.train(seed)["model_version"], "--home", holdout.settings.home)
        found |= gains(name, holdout.settings)
    return {name: clicks / usual - 1 for name, clicks in found.items()}


if __name__ == "__main__":
    runs = Runs(CACHE / "search")
    found = [runs.get(f"seed {seed}", partial(run, seed)) for seed in SEEDS]
    rows = {name: [{"Clicks": one[name]} for one in found] for name in found[0] if name != "CPU s"}
    print(table("Against BM25", rows, ["Clicks"]))
