"""One day's displays, clicks and actions as everyone's counts, with what one user adds to an item capped."""

from hashlib import sha256

import polars as pl

from slatewise.clock import DAY, MINUTE
from slatewise.events import CLICK, DISPLAY

DAILY_CAP = 5  # one user's displays of one item that count in a UTC day, each with its outcomes
HEAVIEST = 20  # users are noted for each day

# An event counts from its `minute` on. `origin` is the minute of a click's display, and otherwise `minute`:
# it ages by that, and is ruled out by that, so that a click never counts without its display.
_TIMES = dict.fromkeys(["minute", "origin"], pl.Int64())
_COUNTS = pl.Schema({"item_id": pl.String(), **_TIMES, "action": pl.String(), "count": pl.Int64()})
_KEYS = ["minute", "origin", "item_id", "action"]
TABLES = {
    "minute_counts": _COUNTS,
    "day_counts": _COUNTS,  # the same, with both times cut to the day
    "traffic": pl.Schema(dict.fromkeys(["minute", "shown", "clicks", "events"], pl.Int64())),
    "capped_users": pl.Schema({"fingerprint": pl.String(), "displays": pl.Int64(), "actions": pl.Int64()}),
}


def count_day(displays: pl.LazyFrame, actions: pl.LazyFrame) -> dict[str, pl.DataFrame]:
    """A day's rows of `TABLES`. Those of disjoint sets of users add up.

    `displays` has `user_id`, `impression_id`, `item_id`, `shown_at` and `clicked_at`, which may be null.
    `actions` has `user_id`, `item_id`, `action` and `timestamp`. No event's weight depends on a later one.
    """
    pair = ["user_id", "item_id"]
    shown = displays.sort("shown_at", "impression_id").with_columns(counted=_within_cap(*pair)).collect()
    capped = shown.filter(~pl.col("counted")).group_by(pair).agg(capped_at=pl.min("shown_at"))
    in_time = (pl.col("timestamp") < pl.col("capped_at")).fill_null(True)
    acted = (
        actions.join(capped.lazy(), pair, "left")
        .sort("timestamp")
        .with_columns(counted=_within_cap(*pair, "action") & in_time)
        .collect()
    )
    counted = shown.lazy().filter("counted")
    clicked = counted.drop_nulls("clicked_at")
    minutes = pl.concat(
        [
            _by_minute(counted, pl.lit(DISPLAY), pl.col("shown_at"), pl.col("shown_at")),
            _by_minute(
                clicked, pl.lit(CLICK), pl.max_horizontal("clicked_at", "shown_at"), pl.col("shown_at")
            ),
            _by_minute(acted.lazy().filter("counted"), *map(pl.col, ["action", "timestamp", "timestamp"])),
        ]
    ).collect()
    minutes = minutes.select(*_COUNTS).cast(_COUNTS).sort(_KEYS)
    return {"minute_counts": minutes, **roll_up(minutes.lazy()), "capped_users": _heaviest(shown, acted)}


def roll_up(minute_counts: pl.LazyFrame) -> dict[str, pl.DataFrame]:
    """The two tables that follow from `minute_counts`."""
    days = minute_counts.with_columns(pl.col("minute", "origin") // DAY * DAY).group_by(_KEYS)
    sums = {"shown": total(DISPLAY), "clicks": total(CLICK), "events": pl.sum("count")}
    return {
        "day_counts": days.agg(pl.sum("count")).sort(_KEYS).select(*_COUNTS).collect(engine="streaming"),
        "traffic": minute_counts.group_by("minute").agg(**sums).sort("minute").collect(engine="streaming"),
    }


def total(action: str) -> pl.Expr:
    return (pl.col("count") * (pl.col("action") == action)).sum()


def fingerprint(user_id: str) -> str:
    """Finds a user among those of the log, and names nobody once they are forgotten."""
    return sha256(user_id.encode()).hexdigest()[:8]


def _within_cap(*keys: str) -> pl.Expr:
    return pl.int_range(pl.len()).over(keys) < DAILY_CAP


def _by_minute(events: pl.LazyFrame, action: pl.Expr, timestamp: pl.Expr, origin: pl.Expr) -> pl.LazyFrame:
    keys = events.select(
        "item_id", action=action, minute=timestamp // MINUTE * MINUTE, origin=origin // MINUTE * MINUTE
    )
    return keys.group_by(pl.all()).len("count")


def _heaviest(shown: pl.DataFrame, acted: pl.DataFrame) -> pl.DataFrame:
    over = pl.concat(
        events.filter(~pl.col("counted")).select("user_id", displays=pl.lit(one), actions=pl.lit(1 - one))
        for events, one in ((shown, 1), (acted, 0))
    )
    excess = pl.col("displays") + pl.col("actions")
    top = over.group_by("user_id").sum().sort(excess, "user_id", descending=True).head(HEAVIEST)
    names = pl.Series("fingerprint", map(fingerprint, top["user_id"]), pl.String)
    return top.select(names, "displays", "actions").cast(TABLES["capped_users"])
