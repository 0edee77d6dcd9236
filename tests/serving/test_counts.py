"""Nothing but what users at large did lately may move an item for everybody, with a model or without."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from msgspec.structs import replace

from feature_repo.items.counting import DAILY_CAP, fingerprint
from feature_repo.items.counts import HALF_LIFE, Counts, capped_users, rule_out
from feature_repo.items.item_rows import ItemRows
from feature_repo.materialize import discard, materialize
from serving.scorer import Scorer
from slatewise import clock
from slatewise.clock import DAY, HOUR, MINUTE, SECOND, to_datetime
from slatewise.events import Answer
from tests.serving.homes import ask, backtest_scores, feed, ids, item, scores, visit
from tests.trained import SCENARIO

pytestmark = pytest.mark.slow

END, ITEMS = SCENARIO.end, [f"i{number}" for number in range(SCENARIO.items)]


@pytest.fixture
def modelled(trained, tmp_path):
    home = shutil.copytree(trained.home, tmp_path / "copy")
    return replace(trained, home=home, explore_share=0, store_deadline_ms=10_000)


@pytest.fixture(params=["with a model", "without"])
def home(request, modelled):
    if request.param == "without":
        for file in modelled.home.glob("registry.db*"):
            file.unlink()
    assert (ask(Scorer(modelled), k=1).model_version is None) == (request.param == "without")
    return modelled


def ranking(home):
    return ids(ask(Scorer(home), user_id="nobody", items=ITEMS, ordered=False))


def crowd(name, start, lists, items, clicked=lambda _: (), step=MINUTE):
    """A list for each of many users."""
    return [
        one for n in range(lists) for one in visit(f"{name}{n}", "r", start + n * step, items, clicked(n))
    ]


def test_one_user_neither_lifts_an_item_nor_sinks_one(home):
    before = ranking(home)
    best, poor = before[0], before[150]
    clicks = [one for n in range(300) for one in visit("fan", n, END + n * SECOND, [poor], [poor])]
    views = [one for n in range(2000) for one in visit("foe", n, END + n * SECOND, [best])]
    feed(home, *clicks, *views)
    after = ranking(home)
    assert after.index(poor) >= 10 and after.index(best) < 3
    assert capped_users(home, END, END)[:2] == [
        (fingerprint("foe"), 1, 2000 - DAILY_CAP, 0),
        (fingerprint("fan"), 1, 300 - DAILY_CAP, 0),
    ]


def test_two_days_without_clicks_leave_the_best_items_in_place_before_any_run(home):
    best = ranking(home)[:10]
    feed(home, *crowd("u", END + HOUR, 1440, best, step=2 * MINUTE))
    assert set(best) <= set(ranking(home)[:12])


def test_an_old_banner_is_not_recommended_and_its_counts_are_gone(home):
    feed(home, *crowd("old", END - 400 * DAY, 300, ["banner"], lambda n: ["banner"] * (n % 2)))
    scorer = Scorer(home)
    assert "banner" not in ids(ask(scorer, user_id="nobody", k=500))
    given = scores(ask(scorer, items=["banner", "never shown"], ordered=False))
    assert given["banner"] == given["never shown"]


def test_only_a_catalogues_items_are_recommended_and_withdrawals_are_no_catalogue(settings):
    feed(settings, *crowd("u", END, 9, list("abc"), lambda _: "a"), item("b", False))
    assert ids(ask(Scorer(settings), explore=0)) == ["a", "c"]
    feed(settings, item("c"))
    assert ids(ask(Scorer(settings), explore=0.5)) == ["c"]
    assert ids(ask(Scorer(settings), explore=0, items=list("cba"))) == ["a", "c"]


def counted(settings, now):
    return {(one, action): count for one, action, count in next(Counts(settings).periods(now)).opening.rows()}


def test_counts_age_with_the_log_and_not_with_the_clock_or_a_trickle(settings):
    feed(settings, *crowd("u", END, 200, ["a"], lambda n: "a" * (n % 2)))
    feed(settings, *crowd("t", END + HALF_LIFE - DAY, 3, ["b"]), *crowd("v", END + HALF_LIFE, 3, ["b"]))
    assert counted(settings, END + 900 * DAY) == {("a", ""): 200, ("a", "click"): 100, ("b", ""): 6}
    feed(settings, *crowd("w", END + HALF_LIFE, 50, ["c"], lambda _: "c"))
    found = counted(settings, END + 900 * DAY)
    assert (found["a", ""], found["a", "click"], found["c", ""]) == (100, 50, 50)
    assert counted(settings, END + HALF_LIFE)["a", ""] == 200


def test_what_validation_or_discard_rules_out_stops_counting_until_it_is_restored(settings):
    feed(settings, *crowd("u", END, 72, ["a", "b"], lambda n: "a" if n < 24 else "b", HOUR))
    scorer = Scorer(replace(settings, explore_share=0))

    def best():
        scorer.refresh()
        return ids(ask(scorer))[0]

    assert best() == "b"
    rule_out(settings, [END + DAY, END + 2 * DAY], END, END + 3 * DAY)
    assert best() == "a"
    rule_out(settings, [], END + DAY, END + 3 * DAY)
    assert best() == "b"
    discard(settings, END + 30 * HOUR, END + 70 * HOUR)
    assert best() == "a"
    assert Counts(settings).between(END, END + 9 * DAY).filter(item_id="b")["count"].to_list() == [32, 8]
    discard(settings, END + 30 * HOUR, END + 70 * HOUR, restore=True)
    assert best() == "b"


def test_served_scores_equal_the_backtests_through_an_outage_and_for_a_list_requested_long_before(
    modelled, tmp_path
):
    feed(modelled, *crowd("u", END + HOUR, 300, ITEMS[:10]))
    feed(modelled, *crowd("v", END + 9 * DAY, 400, ITEMS[5:15], lambda n: [ITEMS[5 + n % 10]]))
    records, served, logged, shown = list[Answer](), {}, [], END + 12 * DAY
    for number, now in enumerate(END + hours * HOUR for hours in (1.2, 5, 216.5, 222, 280)):
        scorer = Scorer(modelled, record=records.append)
        response = ask(scorer, int(now), user_id=f"new{number}", items=ITEMS[:20])
        served |= {(response.impression_id, one.item_id): one.score for one in response.items}
        logged += visit(f"new{number}", response.impression_id, shown, ids(response))
    feed(modelled, *logged, *records)
    assert served == pytest.approx(backtest_scores(modelled, shown, tmp_path), abs=1e-5)


def test_one_users_clicks_teach_the_next_model_nothing_and_the_report_names_them(modelled):
    from training.pipeline import train

    poor = ranking(modelled)[150]
    clicks = [one for n in range(300) for one in visit("fan", n, END - HOUR + n * SECOND, [poor], [poor])]
    feed(modelled, *clicks)
    result = train(modelled, until=END)
    assert result["promoted"] and ranking(modelled).index(poor) >= 30
    page = Path(result["report"]).read_text()
    assert f"<code>{fingerprint('fan')}</code>" in page and ">fan<" not in page


def test_serving_reads_the_item_rows_that_feast_wrote(modelled):
    from feature_repo.feast_store import feature_store

    materialize(modelled)
    scorer, request = Scorer(modelled), {"items": ["i1", "i2"], "ordered": False}
    before = scores(ask(scorer, **request))
    rows = ItemRows(modelled).refresh().filter(item_id="i1")
    edited = rows.with_columns(fields=pl.lit('{"seen": "online"}'), event_timestamp=to_datetime(clock.now()))
    feature_store(modelled).write_to_online_store("item_attributes", edited.to_pandas())
    scorer.refresh()
    for one in scorer, Scorer(modelled):
        assert ids(ask(one, filter={"seen": "online"})) == ["i1"]
        assert scores(ask(one, **request))["i1"] != pytest.approx(before["i1"], abs=1e-4)
