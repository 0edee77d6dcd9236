"""The newest experiment's report, as the page of models draws it."""

import math
from typing import NamedTuple

from infra.experiment_report import Report, analyse, describe
from slatewise.registry import Registry
from slatewise.settings import Settings


class Analysed(NamedTuple):
    id: int
    report: Report

    @property
    def reach(self) -> float:
        """The change at either end of the scale on which all its intervals are drawn."""
        lifts = [row.change.lift for row in self.report.rows if row.change]
        ends = [abs(end) for lift in lifts for end in (lift.low, lift.high) if math.isfinite(end)]
        return min(max([0.01, *ends]), 1)


def report_experiment(settings: Settings) -> Analysed | None:
    experiment = Registry(settings).experiment()
    return Analysed(experiment.id, describe(analyse(settings, experiment))) if experiment else None
