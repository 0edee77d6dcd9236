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


def count_day(lists: pl.DataFrame, clicks: pl.DataFrame, actions: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """A day's `minute_counts` and `capped_users`. Those of disjoint sets of users add up.

    `lists` has the `items` that a `user_id` was first shown in an `impression_id` at `shown_at`, under a
    number `list`. `clicks` has that, `item_id` and `clicked_at`, and `actions` has `user_id`, `item_id`,
    `action` and `timestamp`. No event's weight depends on a later one.
    """
    shown, over = _count_displays(lists.sort("shown_at", "impression_id"))
    clicked = clicks.join(over, ["list", "item_id"], "anti").join(lists.select("list", "shown_at"), "list")
    pair, in_time = ["user_id", "item_id"], (pl.col("timestamp") < pl.col("capped_at")).fill_null(True)
    acted = (
        actions.join(over.group_by(pair).agg(capped_at=pl.min("shown_at")), pair, "left")
        .sort("timestamp")
        .with_columns(counted=_within_cap(*pair, "action") & in_time)
    )
    counts = (
        shown,
        _by_minute(clicked, pl.lit(CLICK), pl.max_horizontal("clicked_at", "shown_at"), pl.col("shown_at")),
        _by_minute(acted.filter("counted"), *map(pl.col, ["action", "timestamp", "timestamp"])),
    )
    minutes = pl.concat(some.select(*_COUNTS).cast(_COUNTS) for some in counts)
    return {
        "minute_counts": minutes,
        "capped_users": _heaviest(over, acted.filter(~pl.col("counted"))),
    }


def _count_displays(lists: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The counts by minute of lists in order of time, and the displays beyond the cap.

    Displays are many. So two keys become one number, which sorts several times faster than they group.
    """
    coded, half = pl.Categorical(pl.Categories.random()), pl.lit(2**32, pl.Int64)
    item, pair, slot = pl.col("item_id").to_physical(), pl.col("pair"), pl.col("value")
    displays = (
        lists.select(
            "list",
            item_id="items",
            user=pl.col("user_id").rank("dense"),
            minute=pl.col("shown_at") // MINUTE,
        )
        .explode("item_id")
        .with_columns(pl.col("item_id").cast(coded))
        .select("list", "item_id", pair=pl.col("user") * half + item, value=pl.col("minute") * half + item)
        .with_row_index()
    )
    pairs = displays["pair"].sort()
    frequent = pairs.filter(pairs == pairs.shift(DAILY_CAP)).unique()
    over = displays.filter(pair.is_in(frequent.implode())).filter(~_within_cap("pair"))
    counted = displays["value"].filter(~displays["index"].is_in(over["index"].implode()))
    minute = slot // half * MINUTE
    counts = (counted.sort().rle().struct.unnest()).select(
        item_id=(slot % half).cast(pl.UInt32).cat.to(coded),
        minute=minute,
        origin=minute,
        action=pl.lit(DISPLAY),
        count="len",
    )
    over = over.select("list", pl.col("item_id").cast(pl.String))
    return counts, over.join(lists.select("list", "user_id", "shown_at"), "list")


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


def _by_minute(events: pl.DataFrame, action: pl.Expr, timestamp: pl.Expr, origin: pl.Expr) -> pl.DataFrame:
    keys = events.select(
        "item_id", action=action, minute=timestamp // MINUTE * MINUTE, origin=origin // MINUTE * MINUTE
    )
    return keys.group_by(pl.all()).len("count").sort(_KEYS)


def _heaviest(shown: pl.DataFrame, acted: pl.DataFrame) -> pl.DataFrame:
    """Of the displays and actions beyond the cap."""
    over = pl.concat(
        events.select("user_id", displays=pl.lit(one), actions=pl.lit(1 - one))
        for events, one in ((shown, 1), (acted, 0))
    )
    excess = pl.col("displays") + pl.col("actions")
    top = over.group_by("user_id").sum().sort(excess, "user_id", descending=True).head(HEAVIEST)
    names = pl.Series("fingerprint", map(fingerprint, top["user_id"]), pl.String)
    return top.select(names, "displays", "actions").cast(TABLES["capped_users"])
