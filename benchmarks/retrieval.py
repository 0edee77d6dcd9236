"""Ten of a million items: the time, and how many of the exhaustive top ten are found, beside a FAISS index.

python -m benchmarks.retrieval [HOME]    # a HOME is kept, and is made only if it is missing
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from scipy.special import logit

from feature_repo.materialize import materialize
from feature_repo.online import UserRow, open_online
from feature_repo.users.ingest import Ingest
from serving.filter import Mask, conditions
from serving.scorer import Scorer
from serving.selector import best_first, best_rows
from serving.source import Source, sample
from serving.visit import Visit
from slatewise import clock
from slatewise.api import Filter, Range, RankRequest
from slatewise.events import CLICK, MAX_CANDIDATES, Answer
from slatewise.features.schema import Ints
from slatewise.messages import parse
from slatewise.objective import Objective, weights
from slatewise.registry import Registry
from slatewise.settings import Settings
from streaming.simulator import Scenario, simulate
from training.pipeline import train

MILLION = Scenario(items=1_000_000, lists=20_000, list_size=20, users=500)
FILTERS: dict[str, tuple[Filter | None, int]] = {  # each with a number of users
    "One category": ({"category": "category-3"}, 30),
    "A price range": ({"price": Range(20, 30)}, 8),
    "No filter": (None, 3),
}
K, POPULAR = 10, 300
INDEXED = 600  # a shortlist from the index that takes about the time of Slatewise's whole request
INTEREST_WEIGHTS = 0, 3, 10, 30, 100  # the index is given the one that turns out best for each filter


def load(settings: Settings, scenario: Scenario) -> None:
    ingest, now = Ingest(settings), clock.now()
    events = (parse(msgspec.json.encode(message), arrival=now) for message in simulate(scenario))
    while batch := list(islice(events, 50_000)):
        ingest.write(batch)
    materialize(settings, feast=False)


def deploy(settings: Settings) -> str:
    """Train a model and serve it, whatever the gate says."""
    outcome = train(settings, promote=False)
    assert outcome
    Registry(settings).promote(version := str(outcome["model_version"]))
    Ingest(settings).reencode()
    return version


class Shop:
    """A home's serving model, with the exhaustive search that a request cannot afford."""

    def __init__(self, settings: Settings) -> None:
        self.scorer, self.store, self.now = Scorer(settings), open_online(settings), clock.now()
        snapshot = self.scorer._snapshots.current
        self.catalog, [model] = snapshot.catalog, snapshot.models.values()
        self.predictor = model.predictor

    def users(self, count: int) -> list[str]:
        return np.random.default_rng(0).permutation(sorted(self.store.users()))[:count].tolist()

    def allowed(self, wanted: Filter | None) -> Mask:
        return Source(self.catalog, conditions(wanted, self.now), ()).allowed()

    def scores(self, row: UserRow, allowed: Mask, rows: Ints, objective: Objective = CLICK) -> np.ndarray:
        answer = Answer("", "", self.now, sample(self.catalog, allowed), ordered=False, retrieved=True)
        visit = Visit(self.predictor, row, answer, weights(objective))
        parts = (rows[at : at + MAX_CANDIDATES] for at in range(0, len(rows), MAX_CANDIDATES))
        return np.concatenate([visit.score(self.catalog.names(part)).scores for part in parts])

    def best(self, row: UserRow, allowed: Mask, rows: Ints, objective: Objective = CLICK) -> set[str]:
        return set(best_first(self.catalog.names(rows), self.scores(row, allowed, rows, objective))[:K])

    def overlaps(
        self,
        users: int,
        wanted: Filter | None,
        objective: Objective = CLICK,
        **others: Callable[[UserRow, Mask], Ints],
    ) -> dict[str, list[float]]:
        """For each of some users, the share of the exhaustive top ten that each shortlist leads to."""
        allowed = self.allowed(wanted)
        others["popularity"] = lambda _, allowed: best_rows(self.catalog.click_rate, allowed, POPULAR)
        shares: dict[str, list[float]] = {name: [] for name in ("retrieval", *others)}
        for user in self.users(users):
            row, request = (
                self.store.read_owner(user),
                RankRequest(user, k=K, filter=wanted, explore=0, objective=objective),
            )
            found = {
                name: self.best(row, allowed, way(row, allowed), objective) for name, way in others.items()
            }
            found["retrieval"] = {item.item_id for item in self.scorer.rank(request).items}
            exhaustive = self.best(row, allowed, np.flatnonzero(allowed), objective)
            for name, own in found.items():
                shares[name].append(len(exhaustive & own) / K)
        return shares


def overlaps(
    settings: Settings, users: int, wanted: Filter | None = None, objective: Objective = CLICK
) -> dict[str, list[float]]:
    return Shop(settings).overlaps(users, wanted, objective)


class DotProducts:
    """An exact FAISS index of the items' embeddings and a stranger's logits, asked by the mean interest."""

    def __init__(self, shop: Shop) -> None:
        import faiss

        faiss.omp_set_num_threads(1)
        ids, everything = shop.catalog.ids, shop.allowed(None)
        rows, row_of = shop.predictor.catalog.rows(ids, np.full(len(ids), shop.now), ())
        embedded = shop.predictor.describe(rows)[0][row_of]
        bias = logit(shop.scores(UserRow(), everything, np.arange(len(ids))))
        self._faiss, self._index = faiss, faiss.IndexFlatIP(embedded.shape[1] + 1)
        self._index.add(np.column_stack([embedded, bias]).astype(np.float32))

    def shortlist(self, weight: float, row: UserRow, allowed: Mask) -> Ints:
        interest = weight * row.vectors.mean(0) if len(row.vectors) else np.zeros(self._index.d - 1)
        bits = np.packbits(allowed, bitorder="little")
        selector = self._faiss.IDSelectorBitmap(bits)
        _, [rows] = self._index.search(
            np.append(interest, 1)[None].astype(np.float32),
            INDEXED,
            params=self._faiss.SearchParameters(sel=selector),
        )
        return rows[rows >= 0]


def milliseconds(works: dict[str, Callable[[str], object]], users: list[str]) -> dict[str, float]:
    """Medians of CPU time. The works take turns, so that a busy moment weighs on all alike."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for user in users:
        for name, work in works.items():
            started = time.process_time()
            work(user)
            times[name].append(1000 * (time.process_time() - started))
    return {name: statistics.median(own) for name, own in times.items()}


def timings(shop: Shop, index: DotProducts) -> dict[str, float]:
    def rank(user: str, **keys: object) -> None:
        shop.scorer.rank(RankRequest(user, k=K, **keys))

    def indexed(wanted: Filter | None, user: str) -> None:
        row, allowed = shop.store.read_owner(user), shop.allowed(wanted)
        shop.best(row, allowed, index.shortlist(10, row, allowed))

    candidates = shop.catalog.names(
        np.random.default_rng(0).choice(len(shop.catalog.ids), 200, replace=False)
    )
    works = {"200 candidates": partial(rank, items=candidates)}
    for name, (wanted, _) in FILTERS.items():
        works[name], works[f"{name}, by FAISS"] = partial(rank, filter=wanted), partial(indexed, wanted)
        works[f"{name}, similar_to"] = partial(rank, filter=wanted, similar_to=candidates[:1])
    return milliseconds(works, shop.users(100))


def report(home: Path) -> Iterator[str]:
    settings = Settings(home=home, denoise_strength=0.0, store_deadline_ms=10_000)
    if not home.exists():
        load(settings, MILLION)
        deploy(settings)
    index = DotProducts(shop := Shop(settings))
    times = timings(shop, index)
    yield from (
        f"{name}: {own:.1f} ms, {own / times['200 candidates']:.1f} times" for name, own in times.items()
    )
    for name, (wanted, users) in FILTERS.items():
        ways = {f"FAISS {weight}": partial(index.shortlist, weight) for weight in INTEREST_WEIGHTS}
        shares = {way: statistics.fmean(own) for way, own in shop.overlaps(users, wanted, **ways).items()}
        shares["FAISS"] = max(map(shares.pop, ways))
        yield f"{name} ({shop.allowed(wanted).mean():.0%}): " + ", ".join(
            f"{way} {share:.1%}" for way, share in shares.items()
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for line in report(Path(sys.argv[1]) if sys.argv[1:] else Path(folder, "home")):
            print(line, flush=True)
