"""The DCIN article's table, with no counters, on lists that an older ranker selected and on shuffled ones.

python -m benchmarks.article
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from benchmarks.holdout import Holdout
from benchmarks.rivals import MODELS
from benchmarks.runs import CACHE, SEEDS, Figures, Runs, mean, table
from benchmarks.scenarios import SELECTED, SHUFFLED, cut
from slatewise.features.examples import Examples
from slatewise.model.network import Network
from streaming.simulator import Scenario, simulate
from training.dataset import Collected, Dataset
from training.fit import Fit
from training.prepare import Prepared
from training.recipe import recipe_for

RATE_FACTORS = (1.0, 3.0)  # the tuning trials, as multiples of the default learning rate


class Bare(Holdout):
    """Without the computed features: a model has the fields and the user's clicks, as in the article."""

    @cached_property
    def prepared(self) -> Prepared:
        full = super().prepared
        (folder := self.settings.home / "bare").mkdir()
        bare = Dataset(full.dataset.schema, folder)
        for chunk in full.dataset.chunks():
            bare.add(_bare(chunk.examples), chunk.outcomes, chunk.parts)
        return replace(full, dataset=bare)

    def examples(self, since: int | None) -> Collected:
        full = super().examples(since)
        return full._replace(examples=_bare(full.examples))


def _bare(examples: Examples) -> Examples:
    return examples._replace(features=np.zeros_like(examples.features), ranks=np.zeros_like(examples.ranks))


def simulated(scenario: Scenario) -> Holdout:
    return Bare(partial(simulate, scenario), cut(scenario))


def fit(holdout: Holdout, model: type[Network], rate_factor: float, seed: int) -> Fit:
    """The product's loop and defaults, without denoising."""
    recipe = recipe_for(holdout.settings, seed)
    recipe = replace(recipe, learning_rate=recipe.learning_rate * rate_factor)
    return Fit(holdout.prepared.dataset, recipe, model).run()


def run(holdout: Holdout, model: type[Network], rate_factor: float, seed: int) -> Figures:
    fitted = fit(holdout, model, rate_factor, seed)
    return holdout.test(fitted.model) | {"validation": -fitted.loss}


def report(logs: Mapping[str, Holdout], runs: Runs, seeds: Sequence[int] = SEEDS) -> str:
    """Each model is tuned on the first log, and keeps that rate on the others."""
    trials: dict[str, Sequence[float]] = dict.fromkeys(MODELS, RATE_FACTORS)
    rows: dict[str, list[Figures]] = {name: [] for name in MODELS}
    for title, holdout in logs.items():
        for name, model in MODELS.items():
            found = runs.tuned(f"{title} {name}", partial(run, holdout, model), trials[name], seeds)
            trials[name] = [found[0]["trial"]]
            rows[name] += [{title: figures["AUC"]} for figures in found]
            gain = (mean(rows[name], title) - 0.5) / (mean(rows["Wide&Deep"], title) - 0.5) - 1
            rows[name].append({f"RelaImpr % ({title})": round(100 * gain, 1)})
    return table("AUC", rows, [column for title in logs for column in (title, f"RelaImpr % ({title})")])


if __name__ == "__main__":
    logs = {"Selected lists": simulated(SELECTED), "Shuffled lists": simulated(SHUFFLED)}
    print(report(logs, Runs(CACHE / "article")))
