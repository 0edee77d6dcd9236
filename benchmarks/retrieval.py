"""How many of the exhaustive top ten a recommendation finds, beside a shortlist by popularity alone.

python -m benchmarks.retrieval [RANKLENS.jsonl.gz]
"""

import statistics
import sys
import tempfile
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from tqdm import tqdm

from feature_repo.materialize import materialize
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from serving import filter
from serving.retrieval import shortlist_size
from serving.scorer import Scorer
from serving.scoring import Visit
from serving.selector import best_first
from serving.snapshot import Snapshots
from slatewise import clock
from slatewise.api import MAX_CANDIDATES, Filter, RankRequest
from slatewise.events import CLICK, Answer
from slatewise.messages import parse
from slatewise.objective import Objective, weights
from slatewise.registry import Registry
from slatewise.settings import Settings
from streaming.files import FileOptions, read_rows
from streaming.importing.importer import import_rows
from streaming.simulator import Scenario, simulate
from training.pipeline import train

RANKLENS = Path("../shared/data/ranklens/events.jsonl.gz")
LARGE = Scenario(items=100_000, lists=20_000, list_size=20, users=1000)
K = 10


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


def overlaps(
    settings: Settings, users: int, conditions: Filter | None = None, objective: Objective = CLICK
) -> dict[str, list[float]]:
    """For each of some users, the share of the exhaustive top ten that each shortlist leads to."""
    answers: list[Answer] = []
    scorer, snapshot = Scorer(settings, record=answers.append), Snapshots(settings, warm=False).current
    catalog, [model], store = snapshot.catalog, snapshot.models.values(), open_online(settings)
    by_rate = np.argsort(-catalog.click_rate[:-1], kind="stable")
    ids = catalog.names(by_rate[catalog.qualifying(filter.conditions(conditions, clock.now()))[by_rate]])

    shares: dict[str, list[float]] = {"retrieval": [], "popularity": []}
    sample = np.random.default_rng(0).permutation(sorted(store.users()))[:users]
    for user in tqdm(sample.tolist(), "users", disable=None):
        request = RankRequest(user, k=K, filter=conditions, explore=0, objective=objective)
        found = {item.item_id for item in scorer.rank(request).items}
        visit = Visit(model.predictor, store.read_owner(user), answers.pop(), weights(objective))
        parts = (ids[at : at + MAX_CANDIDATES] for at in range(0, len(ids), MAX_CANDIDATES))
        scores = np.concatenate([visit.score(part).scores for part in parts])
        exhaustive, popular = (
            set(best_first(ids, scores)[:K]),
            best_first(ids, scores[: shortlist_size(K)])[:K],
        )
        shares["retrieval"].append(len(exhaustive & found) / K)
        shares["popularity"].append(len(exhaustive.intersection(popular)) / K)
    return shares


def main(ranklens: Path) -> None:
    def report(name: str, shares: dict[str, list[float]]) -> None:
        print(name, *(f"{way} {statistics.fmean(share):.1%}" for way, share in shares.items()), sep=" | ")

    with tempfile.TemporaryDirectory() as folder:
        if ranklens.exists():
            settings = Settings(home=Path(folder, "ranklens"))
            import_rows(settings, read_rows([ranklens], FileOptions()))
            deploy(settings)
            report("RankLens", overlaps(settings, 200))
        else:
            print(f"RankLens is skipped: there is no {ranklens}", file=sys.stderr)
        settings = Settings(home=Path(folder, "simulated"))
        load(settings, LARGE)
        deploy(settings)
        report("100,000 simulated items", overlaps(settings, 100))
        report("One category of them", overlaps(settings, 100, {"category": "category-3"}))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else RANKLENS)
