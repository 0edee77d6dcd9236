"""One run of `train`: what it was asked for, whether there is anything new to learn, and its report."""

from functools import cached_property
from importlib.metadata import version
from typing import Any

from feature_repo.items.counts import capped_users
from feature_repo.offline.log import Log
from slatewise import clock
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.storage import Storage
from training.report import RunReport, render

REPORTS_KEPT = 60
_SHAPING = (
    *("preset", "epochs", "denoiser", "denoise_strength", "training_precision"),
    *("ignore_fields", "text_encoder", "training_days", "max_training_rows", "attribution_seconds"),
    *("gate_margin", "goal_days", "objective", "goals"),
)


class Run:
    def __init__(self, settings: Settings, seed: int, until: int | None, promote: bool) -> None:
        self.settings, self.seed, self.asked_until, self.promote = settings, seed, until, promote
        self.registry, self.started = Registry(settings), clock.now()
        self.until = self.started if until is None else until
        self.report_path = f"reports/{clock.to_datetime(self.started):%Y-%m-%dT%H%M%S.%f}.html"

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The data as it is when this is first read, and the way in which it is learned."""
        shaping = [getattr(self.settings, name) for name in _SHAPING]
        how = repr([version("slatewise"), self.seed, self.asked_until, self.promote, *shaping])
        return {"fingerprint": Log(self.settings).fingerprint(self.until), "recipe": how}

    def model_with(self, facts: dict[str, Any]) -> str | None:
        """A model that was made of the same data in the same way, if any."""
        same = (one for one in self.registry.models() if facts.items() <= one.facts.items())
        return next((one.version for one in same if one.facts["complete"]), None)

    def write(self, report: RunReport) -> str:
        storage, checked = Storage(self.settings), report.validation.checks
        first = min((check.measure.day for check in checked if check.measure.day), default=self.until)
        report.capped_users = capped_users(self.settings, first, self.until)
        storage.put(self.report_path, render(report).encode())
        pages = [entry.path for entry in storage.list("reports") if entry.path.endswith(".html")]
        storage.delete(*pages[:-REPORTS_KEPT])
        return storage.uri(self.report_path)
