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
_HALF = pl.lit(2**32, pl.Int64)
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
    number `list`. `clicks` has that, `clicked_at`, and an `item_id` which the list may lack. `actions` has
    `user_id`, `item_id`, `action` and `timestamp`. No event's weight depends on a later one.
    """
    coded = pl.Categorical(pl.Categories.random())
    busy = pl.when(pl.len().over("user_id") > DAILY_CAP).then(pl.col("user_id").rank("dense"))
    displays = lists.select("list", item_id="items", user=busy, minute=pl.col("shown_at") // MINUTE)
    displays = displays.explode("item_id").cast({"item_id": coded}).with_columns(display=_with_item("list"))
    over = _beyond_cap(lists, displays)
    displays = displays.filter(~pl.col("display").is_in(over["display"].implode()))
    clicks = clicks.cast({"item_id": coded}).with_columns(display=_with_item("list"))
    clicked = _among(clicks, displays["display"]).join(lists.select("list", "shown_at"), "list")
    clicked, over = (rows.cast({"item_id": pl.String}) for rows in (clicked, over))
    pair, in_time = ["user_id", "item_id"], (pl.col("timestamp") < pl.col("capped_at")).fill_null(True)
    acted = (
        actions.join(over.group_by(pair).agg(capped_at=pl.min("shown_at")), pair, "left")
        .sort("timestamp")
        .with_columns(counted=_within_cap(*pair, "action") & in_time)
    )
    counts = (
        _count_displays(displays),
        _by_minute(clicked, pl.lit(CLICK), pl.max_horizontal("clicked_at", "shown_at"), pl.col("shown_at")),
        _by_minute(acted.filter("counted"), *map(pl.col, ["action", "timestamp", "timestamp"])),
    )
    minutes = pl.concat(some.select(*_COUNTS).cast(_COUNTS) for some in counts)
    return {
        "minute_counts": minutes,
        "capped_users": _heaviest(over, acted.filter(~pl.col("counted"))),
    }


def _with_item(key: str) -> pl.Expr:
    """Displays are many. So two keys become one number, which sorts several times faster than they group."""
    return pl.col(key).cast(pl.Int64) * _HALF + pl.col("item_id").to_physical()


def _among(clicks: pl.DataFrame, displays: pl.Series) -> pl.DataFrame:
    found = displays.filter(displays.is_in(clicks["display"].implode()))  # the hash table is of the fewer
    return clicks.filter(pl.col("display").is_in(found.implode()))


def _beyond_cap(lists: pl.DataFrame, displays: pl.DataFrame) -> pl.DataFrame:
    """A display has a number as its `user` only if they had enough lists to pass the cap."""
    theirs = displays.drop_nulls("user").select("list", "item_id", "display", pair=_with_item("user"))
    pairs = theirs["pair"].sort()
    frequent = pairs.filter(pairs == pairs.shift(DAILY_CAP)).unique()
    return (
        theirs.filter(pl.col("pair").is_in(frequent.implode()))
        .join(lists.drop("items"), "list")
        .sort("shown_at", "impression_id")
        .filter(~_within_cap("pair"))
        .select("display", "item_id", "user_id", "shown_at")
    )


def _count_displays(displays: pl.DataFrame) -> pl.DataFrame:
    slots = displays.select(_with_item("minute")).to_series().sort().rle().struct.unnest()
    slot = pl.col("value")
    minute = slot // _HALF * MINUTE
    return slots.select(
        item_id=(slot % _HALF).cast(pl.UInt32).cat.to(displays.schema["item_id"]),
        minute=minute,
        origin=minute,
        action=pl.lit(DISPLAY),
        count="len",
    )


def roll_up(minute_counts: pl.LazyFrame) -> dict[str, pl.DataFrame]:
    """The two tables that follow from `minute_counts`, by its column `day`."""
    keys = ["day", *_KEYS]
    days = minute_counts.with_columns(pl.col("minute", "origin") // DAY * DAY).group_by(keys).sum()
    sums = {"shown": total(DISPLAY), "clicks": total(CLICK), "events": pl.sum("count")}
    traffic = minute_counts.group_by("day", "minute").agg(**sums).sort("day", "minute")
    return {
        "day_counts": days.sort(keys).select("day", *_COUNTS).collect(engine="streaming"),
        "traffic": traffic.collect(engine="streaming"),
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
