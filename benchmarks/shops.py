"""True clicks and revenue against a search engine's order, beside the lift that `evaluate` estimates.

python -m benchmarks.shops
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from benchmarks.holdout import Holdout
from benchmarks.runs import CACHE, SEEDS, Figures, Runs, table
from benchmarks.scenarios import SHOPS, cut
from benchmarks.truth import best_gain, true_gain
from streaming.simulator import Scenario, simulate

OBJECTIVES = ("click", "revenue")
COLUMNS = ("True clicks", "True revenue", "Best possible", "Estimated", "Low", "High", "AUC")


def shop(scenario: Scenario) -> Holdout:
    return Holdout(partial(simulate, scenario), cut(scenario))


def judge(scenario: Scenario, log: Holdout, version: str, objective: str) -> Figures:
    """Relative gains of ordering the later lists for `objective`. The last four are in its own terms."""
    tested, scores = log.evaluate(version, "--objective", objective)
    gain, lift = true_gain(scenario, scores), tested["lift"][objective]
    return {
        "AUC": tested["auc"],
        "True clicks": gain["click"],
        "True revenue": gain["revenue"],
        "Best possible": best_gain(scenario, objective, log.cut)[objective],
        "Estimated": lift["estimate"],
        "Low": lift["low"],
        "High": lift["high"],
    }


def run(scenario: Scenario, objectives: Sequence[str] = OBJECTIVES) -> Figures:
    """One fit, and each objective's figures under names such as "revenue: True clicks"."""
    log = shop(scenario)
    version = log.train(scenario.seed)["model_version"]
    judged = {objective: judge(scenario, log, version, objective) for objective in objectives}
    return {
        f"{objective}: {name}": value for objective in judged for name, value in judged[objective].items()
    }


def report(shops: Mapping[str, Scenario], runs: Runs, seeds: Sequence[int] = SEEDS) -> str:
    rows = {}
    for name, scenario in shops.items():
        found = [
            runs.get(f"{name} seed {seed}", partial(run, replace(scenario, seed=seed))) for seed in seeds
        ]
        for objective in OBJECTIVES:
            rows[f"{name}, for {objective}"] = [
                {column: one[f"{objective}: {column}"] for column in COLUMNS} for one in found
            ]
    return table("Relative gain", rows, COLUMNS)


if __name__ == "__main__":
    print(report(SHOPS, Runs(CACHE / "shops")))
