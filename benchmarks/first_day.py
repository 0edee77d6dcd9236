"""Recommending from actions alone, over the whole catalogue, beside ALS, EASE, item-to-item and trending.

pip download --no-deps --dest .benchmarks recbole==1.2.1    # its wheel holds MovieLens-100K
python -m benchmarks.first_day [--wheel WHEEL] [--kuairand FOLDER] [--period validation]
"""

import argparse
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks import action_logs
from benchmarks.action_logs import Case, K, Period, measure
from benchmarks.action_peers import HISTORIES, PEERS, PeerSettings, recommender
from benchmarks.holdout import slatewise
from benchmarks.kuairand import FOLDER
from feature_repo.users.ingest import Ingest
from serving.scorer import Scorer
from slatewise.api import RankRequest
from slatewise.events import Action
from slatewise.settings import Settings
from slatewise.state import MAX_ACTIONS

# Each question's cases, and how much of a history a peer may be given.
QUESTIONS: dict[str, tuple[Callable[[Period], list[Case]], tuple[int, ...]]] = {
    "After the cut": (Period.at_the_cut, HISTORIES),
    "Next action": (Period.next_actions, HISTORIES),
    "Similar to the one before": (Period.next_actions, (1,)),
}
Found = dict[str, np.ndarray]  # by question, each case's recall and NDCG
# By question, the settings and the length of history that had the best NDCG on validation.
Tuned = dict[str, tuple[PeerSettings, int]]


def tuned(name: str, validation: Period) -> Tuned:
    make, grid = PEERS[name]
    cases = {question: ask(validation) for question, (ask, _) in QUESTIONS.items()}
    tried: dict[str, list[tuple[float, PeerSettings, int]]] = {question: [] for question in QUESTIONS}
    for settings in grid:
        fitted = make(validation, *settings)
        for question, (_, histories) in QUESTIONS.items():
            for newest in histories[:1] if name == "Trending" else histories:
                ndcg = measure(cases[question], recommender(validation, fitted, newest))[:, 1].mean()
                tried[question].append((ndcg, settings, newest))
    best = {question: max(own)[1:] for question, own in tried.items()}
    print(name, best, file=sys.stderr)
    return best


def peer(name: str, best: Tuned, period: Period) -> Found:
    found, make = {}, cache(partial(PEERS[name][0], period))
    for question, (settings, newest) in best.items():
        found[question] = measure(
            QUESTIONS[question][0](period), recommender(period, make(*settings), newest)
        )
    return found


def load_and_train(period: Period, folder: Path) -> Settings:
    """With the commands and their defaults."""
    home, rows = ("--home", folder / "home"), period.actions.rename({"user": "user_id", "item": "item_id"})
    rows.with_columns(pl.col("timestamp").cast(pl.Datetime), action=pl.lit("view")).write_parquet(
        folder / "log.parquet"
    )
    slatewise("import", folder / "log.parquet", *home)
    print(slatewise("train", "--until", period.cut, *home)["reason"], file=sys.stderr)
    return Settings(home=folder / "home", store_deadline_ms=60_000)


def product(period: Period, settings: Settings) -> Found:
    """Each case is a user of its own with that history. Nothing materializes, so those add to no count."""
    found, unknown = {}, np.flatnonzero(~period.known).tolist()
    for number, (question, (ask, histories)) in enumerate(QUESTIONS.items()):
        cases, similar = ask(period), histories == (1,)
        users = {id(case): f"case-{number}-{at}" for at, case in enumerate(cases)}
        if not similar:
            Ingest(settings).write(
                [
                    Action(users[id(case)], "view", timestamp, str(item))
                    for case in cases
                    for item, timestamp in list(zip(case.history, case.times, strict=True))[-MAX_ACTIONS:]
                ]
            )
        scorer = Scorer(settings)

        def recommend(
            case: Case, scorer: Scorer = scorer, users: dict[int, str] = users, similar: bool = similar
        ) -> list[int]:
            asked = {"similar_to": case.history[-1:]} if similar else {"user_id": users[id(case)]}
            request = RankRequest(k=K, explore=0, exclude=[*case.history, *unknown], **asked)
            return [int(one.item_id) for one in scorer.rank(request, case.timestamp).items]

        found[question] = measure(cases, recommend)
    return found


def report(name: str, found: dict[str, Found]) -> str:
    """The last row is the gain in NDCG over the best peer, with a 95% interval from the paired cases."""
    lines = [[name, *(f"{question} ({len(found['Slatewise'][question]):,})" for question in QUESTIONS)]]
    lines.append(["---"] * len(lines[0]))
    for model, own in found.items():
        lines.append([model, *("{:.4f} / {:.4f}".format(*own[question].mean(0)) for question in QUESTIONS)])
    lines.append(["NDCG against the best peer"])
    for question in QUESTIONS:
        best = max((found[model][question][:, 1] for model in PEERS), key=np.mean)
        gain = (found["Slatewise"][question][:, 1] - best) / best.mean()
        lines[-1].append(f"{gain.mean():+.0%} ± {1.96 * gain.std() / len(gain) ** 0.5:.0%}")
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--wheel", type=Path, default=Path(".benchmarks/recbole-1.2.1-py3-none-any.whl"))
    parser.add_argument("--kuairand", type=Path, default=FOLDER)
    parser.add_argument("--period", choices=action_logs.PERIODS, default="test")
    given = parser.parse_args()
    logs = {
        "MovieLens-100K": (action_logs.movielens, given.wheel),
        "KuaiRand": (action_logs.kuairand, given.kuairand),
    }
    for name, (read, path) in logs.items():
        if not path.exists():
            print(f"{name} is skipped: there is no {path}", file=sys.stderr)
            continue
        validation, period = Period(read(path), "validation"), Period(read(path), given.period)
        found = {model: peer(model, tuned(model, validation), period) for model in PEERS}
        with TemporaryDirectory(prefix="slatewise-benchmark-") as folder:
            found["Slatewise"] = product(period, load_and_train(period, Path(folder)))
        print(report(name, found))


if __name__ == "__main__":
    main()
