"""Item versions from item records, and the click counts of the attributes that items now have."""

from itertools import groupby
from operator import itemgetter

import polars as pl

from feature_repo import sql
from feature_repo.folder import Change
from feature_repo.rows import ARRIVAL, decode
from feature_repo.sources import VERSIONS, Sources, as_timestamp, read_table
from slatewise.records import item_versions
from slatewise.slate import canonical

ATTRIBUTE_RATES = pl.Schema(
    {
        "field": pl.String(),
        "value": pl.String(),
        "total_shown": pl.Int64(),
        "total_clicks": pl.Int64(),
        "event_timestamp": pl.Datetime("us", "UTC"),
    }
)


def stage_versions(
    db: sql.Database, change: Change, sources: Sources, old: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Apply the item records in `touched`. Returns all versions, and from when each changed item differs."""
    records = sql.rows(
        db, f"SELECT id, event FROM touched WHERE kind = 'item' ORDER BY id, {ARRIVAL}, digest"
    )
    found = (
        (item_id, moment, available, canonical(fields).decode())
        for item_id, own in groupby(records, itemgetter(0))
        for moment, available, fields in item_versions(decode(row[1]) for row in own)
    )
    new = pl.DataFrame(found, VERSIONS, orient="row")
    replaced = old.join(new, "item_id", "semi")
    differing = pl.concat(
        [new.join(replaced, list(VERSIONS), "anti"), replaced.join(new, list(VERSIONS), "anti")]
    )
    changed = differing.group_by("item_id").agg(since=pl.col("valid_from").min())
    if changed.is_empty() and sources.versions_file.exists():
        return old, changed
    versions = pl.concat([old.join(new, "item_id", "anti"), new]).sort("item_id", "valid_from")
    seen_from = as_timestamp(
        pl.col("valid_from") + 1
    )  # Feast's join is inclusive, and an impression's is not
    versions.with_columns(seen_from).write_parquet(change.put(sources.versions_file))
    return versions, changed


def newest(versions: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
    return versions.join(items, "item_id", "semi", maintain_order="left").unique("item_id", keep="last")


def stage_attribute_rates(
    db: sql.Database, change: Change, sources: Sources, shares: pl.DataFrame, now: int
) -> pl.DataFrame:
    """Add the `shown` and `clicks` of each row of `shares` to the attributes in its `fields`.

    An attribute is a field with a string, a boolean or one string of a list. Returns those that changed.
    """
    db.register("shares", shares)
    differences = db.sql("""
        SELECT field, value, sum(shown)::BIGINT AS total_shown, sum(clicks)::BIGINT AS total_clicks FROM (
            SELECT shown, clicks, key AS field,
                unnest(if(type = 'ARRAY', list_distinct(value ->> '$[*]'), [value ->> '$'])) AS value
            FROM shares, json_each(fields) WHERE type IN ('VARCHAR', 'BOOLEAN', 'ARRAY')
        ) GROUP BY field, value HAVING total_shown != 0 OR total_clicks != 0""").pl()
    keys, old = ["field", "value"], read_table(sources.attribute_rates_file, ATTRIBUTE_RATES, change)
    summed = (
        pl.concat([old.join(differences, keys, "semi").drop("event_timestamp"), differences])
        .group_by(keys)
        .sum()
    )
    changed = summed.with_columns(as_timestamp(pl.lit(now)))
    if changed.height or not change.keeps(sources.attribute_rates_file):
        rates = pl.concat([old.join(changed, keys, "anti"), changed.filter(pl.col("total_shown") > 0)])
        rates.write_parquet(change.put(sources.attribute_rates_file))
    return changed
