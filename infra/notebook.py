"""Import, train, evaluate and rank from Python, in this process. Each method does what its command does."""

import os
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from infra.home import prepare_home
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import Candidates, RankResponse, encode_request, parse_request
from slatewise.errors import UsageError
from slatewise.messages import Id, Time
from slatewise.objective import Objective
from slatewise.settings import load_settings
from streaming.files import FileOptions, read_rows
from streaming.files.frames import NAME, Frame, read_frame
from streaming.importing.importer import import_rows
from training.accuracy import Metrics
from training.evaluate import evaluate
from training.lift import Lift
from training.pipeline import train


class Imported(Struct, frozen=True):
    """How many events of each kind were new, how many rows were not, and how the clicks joined."""

    import_id: str | None
    impressions: int
    clicks: int
    actions: int
    identifies: int
    items: int
    users: int
    extended: int
    duplicates: int
    forgotten: int
    expired: int
    rejected: int
    joins: dict[str, Any]
    first_rejected: list[dict[str, str]]
    rejects_file: str | None


class Trained(Struct, frozen=True):
    """`model_version` is None if nothing has changed since the last model. `report` is a web page."""

    model_version: str | None
    promoted: bool
    reason: str
    calibrated: bool = False
    metrics: dict[str, Metrics] = {}
    goals: dict[str, Metrics] = {}
    lift: dict[str, Lift] = {}
    report: str | None = None


class Evaluated(Metrics, frozen=True):
    """A model's figures for clicks, beside those of the click rate, of the order shown and for each goal."""

    model_version: str
    calibrated: bool
    rows_learned_from: int
    baseline: Metrics
    order_shown: Metrics
    goals: dict[str, Metrics]
    lift: dict[str, Lift]


class Home:
    """A home, which the commands and the servers can use too. `settings` override the usual sources."""

    def __init__(self, folder: str | Path | None = None, **settings: Any) -> None:
        self.settings = load_settings(folder, **settings)
        prepare_home(self.settings)

    def load(self, source: Frame | str | Path, *, check: bool = False, **options: Any) -> Imported:
        """Import a frame, a file or a folder. `options` are those of `slatewise import`, as in `columns`."""
        settings = self.settings
        reading = FileOptions(**options, first_position=settings.first_position, mappings=settings.mappings)
        if isinstance(source, str | os.PathLike):
            rows, name = read_rows([Path(source)], reading), str(source)
        else:
            rows, name = read_frame(source, reading), NAME
        return msgspec.convert(import_rows(settings, rows, check=check, files=[name]), Imported)

    def train(
        self,
        *,
        until: Time | date | None = None,
        seed: int = 0,
        promote: bool = True,
        accept_change: bool = False,
    ) -> Trained:
        """Fit a model on the events before `until`, and promote it if it passes the gate."""
        done = train(
            self.settings, until=_time(until), seed=seed, promote=promote, accept_change=accept_change
        )
        return msgspec.convert(done, Trained)

    def evaluate(
        self,
        *,
        since: Time | date | None = None,
        version: str | None = None,
        scores: str | Path | None = None,
        objective: Objective | None = None,
        ordered: bool = True,
    ) -> Evaluated:
        """Backtest the serving model, or `version`. `scores` names a CSV file for each displayed item's."""
        done = evaluate(
            self.settings,
            since=_time(since),
            version=version and str(version),
            scores=Path(scores) if scores else None,
            objective=objective,
            ordered=ordered,
        )
        return msgspec.convert(done, Evaluated)

    def rank(self, user_id: Id | None = None, items: Candidates | None = None, **keys: Any) -> RankResponse:
        """As `Client.rank`, with no server. Nothing is recorded."""
        request = parse_request(encode_request(user_id, items, keys))
        self._scorer.refresh()
        return self._scorer.rank(request)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.settings)


def _time(value: Time | date | None) -> int | None:
    """With no zone it is UTC, as in a frame."""
    try:
        return None if value is None else clock.parse_time(str(value))
    except ValueError as error:
        raise UsageError(str(error)) from None
