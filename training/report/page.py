"""Rendering a run as one HTML file with no script and nothing to fetch."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

from slatewise import clock
from training.report import chart as geometry
from training.report.chart import Chart, chart
from training.report.run import RunReport


def render(run: RunReport) -> str:
    return environment().get_template("report.html").render(run=run, charts=_charts(run))


def environment() -> Environment:
    """The console draws with these templates too."""
    templates = Environment(
        loader=PackageLoader("training.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": _figure, "iso": clock.to_iso, "change": "{:+.1%}".format}
    templates.globals["frame"] = geometry
    return templates


def _figure(value: object, digits: int = 4) -> object:
    if isinstance(value, float):
        return f"{value:.{digits}f}" if math.isfinite(value) else "–"
    return f"{value:,}" if isinstance(value, int) else value


def _charts(run: RunReport) -> list[tuple[str, str, Chart]]:
    """Each chart with its title and the name of its horizontal axis."""
    charts = []
    if run.epochs:
        learning = {
            "validation": [(at, epoch.validation_loss) for at, epoch in enumerate(run.epochs, 1)],
            "training": [(at, epoch.training_loss) for at, epoch in enumerate(run.epochs, 1)],
        }
        charts.append(("Learning: loss", "epoch", chart(learning, whole_x=True)))
    if run.backtest:
        bins, slots = run.backtest.calibration, run.backtest.positions
        calibration = {
            "actual": [(rate.predicted, rate.actual) for rate in bins],
            "ideal": [(rate.predicted, rate.predicted) for rate in bins],
        }
        bias = {"clicks against the top slot": [(slot.position, slot.bias) for slot in slots]}
        rates = {
            "actual": [(slot.position, slot.rate.actual) for slot in slots],
            "predicted": [(slot.position, slot.rate.predicted) for slot in slots],
        }
        charts += [
            ("Calibration: click rate", "predicted, in ten equal groups", chart(calibration, from_zero=True)),
            ("Position bias", "position", chart(bias, whole_x=True, from_zero=True)),
            ("Click rate by position", "position", chart(rates, whole_x=True, from_zero=True)),
        ]
    return charts
