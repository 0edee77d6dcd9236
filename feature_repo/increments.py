"""Displays, clicks and actions of each item, by minute and in total."""

from pathlib import Path

import polars as pl

from feature_repo import sql
from feature_repo.attribution import IS_CLICK
from feature_repo.compaction import INCOMING, KEPT
from feature_repo.folder import Change
from feature_repo.sources import ACTION_COUNTS, ACTION_TOTALS, COUNTS, Sources, read_table, sums
from feature_repo.tiers import holding, keep_readable, take_parts
from slatewise import clock

_CHANGES = f"""(
    SELECT unnest(items) AS item_id, moment - moment % {clock.MINUTE} AS minute, shown, clicks, listed
    FROM count_changes)"""


def stage_counts(
    db: sql.Database, change: Change, sources: Sources, totals: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Apply `count_changes`. Returns the new totals, and the ids of the items that it concerns."""
    folder = sources.item_rates_folder
    keep_readable(db, change, folder, COUNTS)
    summed = db.sql(f"""
        SELECT item_id, {sums(["shown", "clicks"])}, min(listed) AS first_listed,
            count(*) AS n, min(least(shown, clicks)) AS least
        FROM {_CHANGES} GROUP BY item_id""").pl()
    if summed.is_empty():
        return totals, summed.select("item_id")
    _add(db, change, folder, _CHANGES, COUNTS, ["shown", "clicks"], summed)
    totals = (
        pl.concat([totals, summed.select(totals.columns)])
        .group_by("item_id")
        .agg(pl.col("shown", "clicks").sum(), pl.col("first_listed").min())
        .filter(pl.col("shown") > 0)
    )
    totals.write_parquet(change.put(sources.totals_file))
    return totals, summed.select("item_id")


def stage_action_counts(db: sql.Database, change: Change, sources: Sources) -> None:
    """Count the actions that come and go in `touched`."""
    changes = f"""
        CREATE TABLE action_changes AS SELECT json_extract_string(event, 'item_id') AS item_id,
            timestamp - timestamp % {clock.MINUTE} AS minute, json_extract_string(event, 'action') AS action,
            if(fate = {INCOMING}, 1, -1) AS count
        FROM touched WHERE kind = 'action' AND fate != {KEPT} AND NOT {IS_CLICK}"""
    if sql.column(db, changes) == [0]:
        return
    summed = db.sql(f"""
        SELECT item_id, action, {sums(["count"])}, count(*) AS n, min(count) AS least
        FROM action_changes GROUP BY ALL""").pl()
    _add(db, change, sources.action_counts_folder, "action_changes", ACTION_COUNTS, ["count"], summed)
    totals = read_table(sources.action_totals_file, ACTION_TOTALS, change)
    totals = pl.concat([totals, summed.select(totals.columns)]).group_by("item_id", "action").sum()
    totals.filter(pl.col("count") > 0).write_parquet(change.put(sources.action_totals_file))


def _add(
    db: sql.Database,
    change: Change,
    folder: Path,
    changes: str,
    columns: dict[str, str],
    counts: list[str],
    summed: pl.DataFrame,
) -> None:
    """The parts hold increments, so a late event adds a row and changes none.

    A negative one is merged with the rows that it cancels, and leaves no trace. `summed` has the number `n`
    of the changes, and the `least` of them.
    """
    keys = ", ".join(name for name in columns if name not in counts)
    net = [f"sum({name})" for name in counts]
    cancels, losing = (summed["least"] < 0).any(), set()
    if cancels:
        negative = f"SELECT {keys} FROM {changes} GROUP BY ALL HAVING least({', '.join(net)}) < 0"
        losing = holding(db, change.parts(folder), columns, f"({negative}) USING ({keys})")
    taken = take_parts(db, change, folder, int(summed["n"].sum()), losing)
    names = ", ".join(f"{name}::{kind} AS {name}" for name, kind in columns.items())
    rows = f"SELECT {names} FROM {changes}"
    if taken or cancels:  # else readers do the summing, which spares a first import that cost
        # DuckDB sizes an aggregation for the first branch of a union, and runs out of memory on the second.
        rows += f" UNION ALL SELECT {names} FROM {sql.scan(taken, columns)}"
        db.execute(f"CREATE OR REPLACE TABLE merged AS {rows}")
        rows = f"SELECT {keys}, {sums(counts)} FROM merged GROUP BY ALL HAVING {' != 0 OR '.join(net)} != 0"
    sql.save(db, rows, change.add(folder))
