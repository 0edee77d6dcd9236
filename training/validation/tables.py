"""The typed tables that expectations run on: daily figures, and a bounded sample of the log's newest rows."""

import math
import re
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl
import polars.selectors as cs

from feature_repo.offline.queries import collect
from feature_repo.offline.sources import Sources
from slatewise import clock
from slatewise.names import normal_name
from slatewise.settings import Settings
from training.validation.measures import Measure
from training.validation.profile import Day

if TYPE_CHECKING:
    import pandas as pd

SAMPLED_ROWS = 50_000


def _floats(*names: str) -> dict[str, pl.DataType]:
    return dict.fromkeys(names, pl.Float64())


_DAY = {"day": pl.Date(), "deciding": pl.Boolean()}
FIGURES = {
    "days": _DAY
    | dict.fromkeys(["lists", "shown", "clicks", "not_clicked", "unjoined"], pl.Int64())
    | _floats("click_rate", "unjoined_share", "lists_ratio", "lists_sigmas", "clicks_ratio", "clicks_sigmas"),
    "fields": _DAY
    | {"scope": pl.String(), "field": pl.String()}
    | _floats("filled_ratio", "filled_sigmas", "typed_ratio", "typed_sigmas"),
}
TABLES = (*FIGURES, "impressions", "interactions", "decisions", "items")

Cell = tuple[str, str, int | None]  # a table, a column and a row, or None for the whole column


def tabulate(
    days: list[Day], measured: list[Measure], deciding: int | None
) -> tuple[dict[str, pl.DataFrame], list[Cell]]:
    """The tables of figures, and the cell of each measure."""
    rows: dict[str, list[dict[str, Any]]] = {table: [] for table in FIGURES}
    places: dict[tuple[int, object], int] = {}

    def place(table: str, day: int, key: object, **values: Any) -> int:
        if (day, key) not in places:
            places[day, key] = len(rows[table])
            rows[table].append({"day": clock.to_datetime(day).date(), "deciding": day == deciding} | values)
        return places[day, key]

    for day in days:
        counts = {name: getattr(day, name) for name in ("lists", "shown", "clicks", "unjoined")}
        rate = day.clicks / day.shown if day.shown else None
        place("days", day.start, None, **counts, not_clicked=day.shown - day.clicks, click_rate=rate)
    cells: list[Cell] = []
    for one in measured:
        table, row = "fields" if one.field else "days", None
        if one.day is not None:
            row = place(
                table, one.day, one.field, **dict(zip(("scope", "field"), one.field or (), strict=False))
            )
            rows[table][row] |= one.figures
        cells.append((table, next(iter(one.figures)), row))
    return {table: pl.DataFrame(rows[table], FIGURES[table]) for table in FIGURES}, cells


def sample(settings: Settings, table: str, since: int, until: int, suite: str) -> pd.DataFrame:
    """Rows of a table of the log, without the bulky columns that the text of the suite does not name.

    Each `fields.NAME` that it names becomes a column.
    """
    rows = Sources(settings).scan(table)
    if table != "items":
        start, end = clock.to_datetime(since), clock.to_datetime(until)
        rows = rows.filter(pl.col("day") >= start.date(), pl.col("timestamp").is_between(start, end, "left"))
    if table == "impressions":
        rows = rows.with_columns(length=pl.col("items").list.len())
    fields = set(re.findall(r'"fields\.([^"]+)"', suite))
    bulky = cs.expand_selector(rows, cs.list() | cs.ends_with("fields") | cs.matches("^messages$"))
    rows = rows.drop(name for name in bulky if f'"{name}"' not in suite and f'"{name}.' not in suite)
    count = collect(settings, rows.select(pl.len())).item()
    frame = collect(settings, rows.gather_every(max(1, math.ceil(count / SAMPLED_ROWS))))
    found = frame.to_pandas()
    if fields and "fields" in frame.columns:
        decoded = (msgspec.json.decode(text or "{}") for text in frame["fields"])
        wanted = [{name: one.get(normal_name(name)) for name in fields} for one in decoded]
        for name in fields:
            found[f"fields.{name}"] = [one[name] for one in wanted]
    return found
