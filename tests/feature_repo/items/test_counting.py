import polars as pl

from feature_repo.items.counting import DAILY_CAP, TABLES, count_day, fingerprint, roll_up
from slatewise.clock import DAY, MINUTE

DISPLAYS = dict.fromkeys(["user_id", "impression_id", "item_id"], pl.String) | {
    "shown_at": pl.Int64,
    "clicked_at": pl.Int64,
}
ACTIONS = dict.fromkeys(["user_id", "item_id", "action"], pl.String) | {"timestamp": pl.Int64}


def counted(displays=(), actions=()):
    rows = pl.DataFrame(list(displays), DISPLAYS, orient="row").with_row_index("list")
    lists, clicks = rows.with_columns(items=pl.concat_list("item_id")), rows.drop_nulls("clicked_at")
    tables = count_day(
        lists,
        clicks.select("list", "item_id", "clicked_at"),
        pl.DataFrame(list(actions), ACTIONS, orient="row"),
    )
    rolled = roll_up(tables["minute_counts"].lazy().with_columns(day=0))
    return tables | {name: rows.drop("day") for name, rows in rolled.items()}


def totals(tables):
    return {(item, action): count for item, _, _, action, count in tables["day_counts"].rows()}


def test_an_empty_day_has_every_table():
    assert {name: (table.schema, len(table)) for name, table in counted().items()} == {
        name: (schema, 0) for name, schema in TABLES.items()
    }


def test_a_users_first_displays_of_an_item_count_and_the_rest_lose_their_outcomes_too():
    # The bot clicks every other display, the last one included. They arrive newest first.
    bot = [("bot", str(n), "a", n * MINUTE, None if n % 2 else n * MINUTE) for n in range(300, -1, -1)]
    others = [("bot", "0", "b", 0, 1), ("ann", "r", "a", 400 * MINUTE, 400 * MINUTE)]
    actions = [("bot", "a", "cart", 1), ("bot", "a", "cart", 99 * MINUTE)]
    tables = counted(bot + others, actions + [("fan", "a", "view", n) for n in range(2000)])
    assert totals(tables) == {
        ("a", ""): DAILY_CAP + 1,
        ("a", "click"): len(range(0, DAILY_CAP, 2)) + 1,
        ("a", "cart"): 1,
        ("a", "view"): DAILY_CAP,
        ("b", ""): 1,
        ("b", "click"): 1,
    }
    assert tables["capped_users"].rows() == [
        (fingerprint("fan"), 0, 2000 - DAILY_CAP),
        (fingerprint("bot"), 301 - DAILY_CAP, 1),
    ]


def test_later_events_change_no_earlier_minute():
    displays = [("u", str(n), "a", n * MINUTE, n * MINUTE + 1) for n in range(20)]
    actions = [("u", "a", "view", n * MINUTE + 2) for n in range(20)]
    whole = counted(displays, actions)["minute_counts"]
    for known in range(1, 20, 3):
        early = counted(displays[:known], actions[:known])["minute_counts"]
        assert early.equals(whole.filter(pl.col("minute") < known * MINUTE))


def test_a_click_counts_from_its_own_minute_and_keeps_that_of_its_display():
    tables = counted([("u", "r", "a", DAY - 1, DAY + MINUTE)])
    assert tables["minute_counts"].row(1) == ("a", DAY + MINUTE, DAY - MINUTE, "click", 1)
    assert tables["day_counts"].row(1) == ("a", DAY, 0, "click", 1)
    assert tables["traffic"].rows() == [(DAY - MINUTE, 1, 0, 1), (DAY + MINUTE, 0, 1, 1)]
