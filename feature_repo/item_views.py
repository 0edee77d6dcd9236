"""The Feast views of items: what a materialization writes to the online store, and their history."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import polars as pl

from feature_repo.catalog import ATTRIBUTE_RATES
from feature_repo.sources import TOTALS, Sources, as_timestamp, read_table
from slatewise import clock
from slatewise.settings import Settings

Ids = Collection[str] | None  # None is every item


class ItemView(NamedTuple):
    """Columns may be String, Boolean, Binary, Int64 and Float64, or lists of those but Binary."""

    keys: tuple[str, ...]
    schema: pl.Schema  # with the keys
    table: str  # the main one of those that it is made from
    current: Callable[[Settings, Ids], pl.DataFrame]  # a row for each key, with nulls if it has gone
    history: Callable[[Settings, Ids], pl.DataFrame]  # with the `event_timestamp` from which a row is seen


def _of(rows: pl.DataFrame, ids: Ids) -> pl.DataFrame:
    return rows if ids is None else rows.filter(pl.col("item_id").is_in(list(ids)))


def _or_null(rows: pl.DataFrame, ids: Ids) -> pl.DataFrame:
    if ids is None:
        return rows
    return pl.DataFrame({"item_id": list(ids)}, {"item_id": pl.String}).join(rows, "item_id", "left")


def _attributes(settings: Settings, ids: Ids) -> pl.DataFrame:
    return _or_null(Sources(settings).item_versions().unique("item_id", keep="last").drop("valid_from"), ids)


def _attribute_history(settings: Settings, ids: Ids) -> pl.DataFrame:
    seen_from = as_timestamp(
        pl.col("valid_from") + 1
    )  # Feast's join is inclusive, and an impression's is not
    return _of(Sources(settings).item_versions(), ids).with_columns(seen_from)


def _totals(settings: Settings, ids: Ids) -> pl.DataFrame:
    totals = read_table(Sources(settings).totals_file, TOTALS)
    return _or_null(totals.select("item_id", total_shown="shown", total_clicks="clicks"), ids)


def _total_history(settings: Settings, ids: Ids) -> pl.DataFrame:
    counts = _of(pl.concat(Sources(settings).item_counts(0)), ids).filter(pl.col("minute") > 0)
    return counts.select(
        "item_id",
        as_timestamp(pl.col("minute") + clock.MINUTE),  # a minute counts once it is over
        total_shown=pl.col("shown").cum_sum().over("item_id"),
        total_clicks=pl.col("clicks").cum_sum().over("item_id"),
    )


def _attribute_totals(settings: Settings, _: Ids) -> pl.DataFrame:
    return read_table(Sources(settings).attribute_rates_file, ATTRIBUTE_RATES)


_COUNTS = {"total_shown": pl.Int64(), "total_clicks": pl.Int64()}
VIEWS = {
    "item_attributes": ItemView(
        ("item_id",),
        pl.Schema({"item_id": pl.String(), "available": pl.Boolean(), "fields": pl.String()}),
        "item_versions",
        _attributes,
        _attribute_history,
    ),
    "item_click_rates": ItemView(
        ("item_id",), pl.Schema({"item_id": pl.String()} | _COUNTS), "minute_counts", _totals, _total_history
    ),
    "attribute_click_rates": ItemView(
        ("field", "value"),
        pl.Schema({"field": pl.String(), "value": pl.String()} | _COUNTS),
        "day_counts",
        _attribute_totals,
        _attribute_totals,
    ),
}
