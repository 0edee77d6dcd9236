"""A log cut in time: learn from the events before the cut, and be tested on the lists from it on."""

import contextlib
import io
import json
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from benchmarks.runs import Figures
from feature_repo.items.counts import timeline
from feature_repo.items.versions import Versions
from feature_repo.offline.log import Log
from infra.cli import main
from slatewise.features.catalog import Catalog
from slatewise.features.examples import Collector
from slatewise.features.rates import Rates
from slatewise.model.network import Network
from slatewise.settings import Settings
from training.accuracy import measure
from training.backtest import predict
from training.cap import Cap
from training.dataset import Collected, logged_requests
from training.outcomes import outcomes_of
from training.prepare import Prepared, prepare

COLUMNS = {"AUC": "auc", "NDCG@10": "ndcg", "Log loss": "log_loss", "Pred/actual": "predicted_over_actual"}


class Holdout:
    """Imports into a temporary home when first needed, so that cached runs cost nothing."""

    def __init__(self, messages: Callable[[], Iterable[dict[str, Any]]], cut: int, **changed: Any) -> None:
        """`changed` are settings for `prepared` and the examples."""
        self.messages, self.cut, self._changed = messages, cut, changed

    @cached_property
    def settings(self) -> Settings:
        self._folder = TemporaryDirectory(prefix="slatewise-benchmark-")
        home = Path(self._folder.name)
        import_messages(home, self.messages())
        return Settings(home=home, **self._changed)

    def train(self, seed: int) -> Any:
        return slatewise(
            "train", "--until", self.cut, "--seed", seed, "--no-promote", "--home", self.settings.home
        )

    def evaluate(self, version: str, *options: str) -> tuple[Any, pl.DataFrame]:
        """The JSON and the scores of `evaluate` on the later lists."""
        home = self.settings.home
        options = "--version", version, "--scores", str(scores := home / "scores.csv"), *options
        tested = slatewise("evaluate", "--since", self.cut, *options, "--home", home)
        return tested, pl.read_csv(
            scores, schema_overrides={"impression_id": pl.String, "item_id": pl.String}
        )

    def product(self, seed: int, *options: str) -> Figures:
        """What a user gets with the default settings, from the command line."""
        trained = self.train(seed)
        tested, _ = self.evaluate(trained["model_version"], *options)
        figures = {title: tested[name] for title, name in COLUMNS.items()}
        return figures | {
            "Strength": trained["denoise_strength"],
            "Click rate's AUC": tested["baseline"]["auc"],
        }

    @cached_property
    def prepared(self) -> Prepared:
        """The trainer's own data set."""
        prepared = prepare(self.settings, self.settings.home, self.cut)
        assert isinstance(prepared, Prepared), prepared.failures
        return prepared

    def examples(self, since: int | None) -> Collected:
        """The trainer's inputs and labels for every list from `since` on."""
        window, schema = self.settings.window, self.prepared.dataset.schema
        catalog, lists = Catalog(schema, Versions(self.settings).history()), []
        rates = Rates(catalog, timeline(self.settings, since or 0))
        collector = Collector(catalog, window)
        for user_id, state, slate in logged_requests(Log(self.settings), window, since, None):
            collector.add(state, slate)
            lists.append((user_id, slate))
        examples, end = collector.finish(rates), Log(self.settings).last_timestamp() or 0
        return Collected(examples, outcomes_of(schema, lists, examples.starts, window, end, Cap()), lists)

    @cached_property
    def later(self) -> Collected:
        return self.examples(self.cut)

    def predictions(self, network: Network) -> pl.DataFrame:
        return predict(network, self.later.examples, self.later.outcomes, np.arange(len(self.later.lists)))

    def test(self, network: Network) -> Figures:
        return figures_of(self.predictions(network))


def figures_of(rows: pl.DataFrame) -> Figures:
    """The product's metrics of any model's `list`, `clicked`, `score` and `ctr`."""
    metrics = measure(rows)
    return {title: getattr(metrics, name) for title, name in COLUMNS.items()}


def import_messages(home: Path, messages: Iterable[dict[str, Any]]) -> None:
    events = home / "events.jsonl"
    events.write_text("".join(json.dumps(message) + "\n" for message in messages))
    slatewise("import", events, "--home", home)


def slatewise(*arguments: object) -> Any:
    """Run a command, and return its JSON."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if status := main([*map(str, arguments), "--json"]):
            raise SystemExit(status)
    return json.loads(printed.getvalue())
