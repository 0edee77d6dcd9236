"""Renders a page, with the training report's parts and the console's own ways to write a figure."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import ChoiceLoader, PackageLoader
from markupsafe import Markup, escape

from slatewise import clock
from training.report.chart import Chart, chart
from training.report.page import environment

DAYS = 14  # that the overview and an item's page cover


def page(request: Request, template: str, status: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values, path=request.url.path), status)


def daily_chart(lines: Mapping[str, Mapping[int, float]]) -> Chart:
    """Each line has its values by the day's number since 1970."""
    last = max((day for line in lines.values() for day in line), default=0)
    points = {
        name: [(day - last, value) for day, value in sorted(line.items())] for name, line in lines.items()
    }
    drawn = chart(points, whole_x=True, from_zero=True)
    counts = all(isinstance(value, int) for line in lines.values() for value in line.values())
    return replace(
        drawn,
        x_ticks=[(x, _date((last + int(label)) * clock.DAY)) for x, label in drawn.x_ticks],
        y_ticks=[
            (y, _short(float(label))) for y, label in drawn.y_ticks if not (counts and float(label) % 1)
        ],
    )


def _short(number: float) -> str:
    size, suffix = next(unit for unit in ((1e9, "B"), (1e6, "M"), (1e3, "k"), (0, "")) if number >= unit[0])
    return f"{number / (size or 1):g}{suffix}"


def _date(timestamp: int) -> str:
    day = clock.to_datetime(timestamp)
    return f"{day.day} {day:%b}"


def _span(duration: int) -> str:
    units = (clock.DAY, "d"), (clock.HOUR, "h"), (clock.MINUTE, "min")
    size, name = next((unit for unit in units if duration >= 2 * unit[0]), (clock.SECOND, "s"))
    return f"{max(duration, 0) // size} {name}"


def _percent(share: float | None, digits: int = 1) -> str:
    """Rounding makes nothing look like none or all."""
    if share is None or math.isnan(share):
        return "–"
    step = 10.0 ** -(digits + 2)
    if 0 < share < step / 2:
        return f"<{step:.{digits}%}"
    return f">{1 - step:.{digits}%}" if 1 - step / 2 <= share < 1 else f"{share:.{digits}%}"


def _with_code(text: str) -> Markup:
    """Error messages put commands in backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _link(path: str, **query: object) -> str:
    return f"{path}?{urlencode(query)}"


_templates = environment()
assert _templates.loader
_templates.trim_blocks = False  # a line break may be all that parts two words
_templates.loader = ChoiceLoader([PackageLoader("infra.web.console"), _templates.loader])
_templates.globals |= {"link": _link, "DAYS": DAYS}
_templates.filters |= {
    "ago": lambda timestamp: f"{_span(clock.now() - timestamp)} ago",
    "date": _date,
    "percent": _percent,
    "span": _span,
    "time": lambda timestamp: f"{_date(timestamp)} {clock.to_datetime(timestamp):%Y, %H:%M:%S}",
    "with_code": _with_code,
}
