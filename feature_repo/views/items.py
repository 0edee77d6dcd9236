"""The Feast views of items: what a materialization writes to the online store, and their history."""

from collections.abc import Callable, Collection
from operator import attrgetter
from typing import NamedTuple

import polars as pl

from feature_repo.items import count_rows
from feature_repo.items.counting import total
from feature_repo.offline import sql
from feature_repo.offline.sources import Sources
from slatewise import clock
from slatewise.events import CLICK, DISPLAY
from slatewise.settings import Settings

Ids = Collection[str] | None  # None is every item


class Changed(NamedTuple):
    """The items whose rows are out of date."""

    attributes: Collection[str] = ()
    counts: Collection[str] = ()


class ItemView(NamedTuple):
    """Columns may be String, Boolean, Binary, Int64 and Float64, or lists of those but Binary."""

    keys: tuple[str, ...]
    schema: pl.Schema  # with the keys
    table: str  # the main one of those that it is made from
    current: Callable[[Settings, Ids], pl.DataFrame]  # a row for each key, with nulls if it has gone
    history: Callable[[Settings, Ids], pl.DataFrame]  # with the `event_timestamp` from which a row is seen
    outdated: Callable[[Changed], Collection[str]] = attrgetter("counts")


def _of(settings: Settings, table: str, ids: Ids) -> pl.LazyFrame:
    rows = Sources(settings).scan(table)
    return rows if ids is None else rows.filter(pl.col("item_id").is_in(list(ids)))


def _or_null(rows: pl.DataFrame, ids: Ids) -> pl.DataFrame:
    if ids is None:
        return rows
    return pl.DataFrame({"item_id": list(ids)}, {"item_id": pl.String}).join(rows, "item_id", "left")


def _seen_from(microseconds: pl.Expr) -> pl.Expr:
    return microseconds.cast(pl.Datetime("us", "UTC")).alias("event_timestamp")


def _attributes(settings: Settings, ids: Ids) -> pl.DataFrame:
    return _or_null(_of(settings, "items", ids).select(*_ATTRIBUTES).collect(), ids)


def _attribute_history(settings: Settings, ids: Ids) -> pl.DataFrame:
    # Feast's join is inclusive, and an impression's is not.
    return _of(settings, "item_versions", ids).with_columns(_seen_from(pl.col("valid_from") + 1)).collect()


def _totals(settings: Settings, ids: Ids) -> pl.DataFrame:
    sums = _of(settings, "day_counts", ids).group_by("item_id").agg(**_SUMS)
    return _or_null(sums.filter(pl.col("total_shown") > 0).collect(engine="streaming"), ids)


def _total_history(settings: Settings, ids: Ids) -> pl.DataFrame:
    counts = _of(settings, "minute_counts", ids).group_by("item_id", "minute").agg(**_SUMS).sort("minute")
    seen_from = _seen_from(pl.col("minute") + clock.MINUTE)  # a minute counts once it is over
    return counts.select("item_id", seen_from, pl.col(*_SUMS).cum_sum().over("item_id")).collect()


def _decayed(settings: Settings, ids: Ids) -> pl.DataFrame:
    return _or_null(count_rows.rows(settings, ids), ids)


def _decayed_history(settings: Settings, ids: Ids) -> pl.DataFrame:
    return count_rows.rows(settings, ids).with_columns(_seen_from(pl.lit(clock.now())))


def _attribute_totals(settings: Settings, _: Ids) -> pl.DataFrame:
    """An attribute is a field with a string, a boolean or one string of a list."""
    with sql.database() as db:
        sql.load(db, "shares", _attributes(settings, None).join(_totals(settings, None), "item_id"))
        sums = db.sql("""
            SELECT field, value, sum(total_shown)::BIGINT AS total_shown,
                sum(total_clicks)::BIGINT AS total_clicks
            FROM (
                SELECT total_shown, total_clicks, key AS field,
                    unnest(if(type = 'ARRAY', list_distinct(value ->> '$[*]'), [value ->> '$'])) AS value
                FROM shares, json_each(fields) WHERE type IN ('VARCHAR', 'BOOLEAN', 'ARRAY')
            ) GROUP BY field, value""").pl()
    return sums.with_columns(_seen_from(pl.lit(clock.now())))


_SUMS = {"total_shown": total(DISPLAY), "total_clicks": total(CLICK)}
_ATTRIBUTES = pl.Schema(
    {"item_id": pl.String(), "valid_from": pl.Int64(), "available": pl.Boolean(), "fields": pl.String()}
)
_COUNTS = {"total_shown": pl.Int64(), "total_clicks": pl.Int64()}
VIEWS = {
    "item_attributes": ItemView(
        ("item_id",),
        _ATTRIBUTES,
        "item_versions",
        _attributes,
        _attribute_history,
        attrgetter("attributes"),
    ),
    "item_click_rates": ItemView(
        ("item_id",), pl.Schema({"item_id": pl.String()} | _COUNTS), "minute_counts", _totals, _total_history
    ),
    count_rows.VIEW: ItemView(("item_id",), count_rows.SCHEMA, "day_counts", _decayed, _decayed_history),
    "attribute_click_rates": ItemView(
        ("field", "value"),
        pl.Schema({"field": pl.String(), "value": pl.String()} | _COUNTS),
        "day_counts",
        _attribute_totals,
        _attribute_totals,
    ),
}
