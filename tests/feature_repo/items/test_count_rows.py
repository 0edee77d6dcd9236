"""The counts that serving reads from Feast's rows are those of the tables, bit for bit."""

import shutil

import pytest
from msgspec.structs import replace

from feature_repo.items import count_rows
from feature_repo.items.count_rows import CountRows
from feature_repo.items.counts import Counts, rule_out
from feature_repo.materialize import materialize
from feature_repo.users.ingest import Ingest
from serving.scorer import Scorer
from slatewise import clock
from slatewise.clock import DAY, MINUTE
from tests.feature_repo.homes import START, click, shown
from tests.feature_repo.test_online import wipe
from tests.serving.homes import ask, backtest_scores, feed, ids, visit

pytestmark = pytest.mark.slow


def plain(periods):
    found = []
    for start, opening, steps in periods:
        rows = [row for one in steps for row in one.rows()]
        minutes = [row[0] for row in rows]
        assert minutes == sorted(minutes)  # within a minute, the order is free
        found.append((start, opening.rows(), sorted(rows)))
    return found


def test_rows_follow_the_tables_through_ageing_bad_days_and_a_loss(settings, monkeypatch):
    ingest, reader, ahead = Ingest(settings), CountRows(settings), clock.now() - START + 4 * MINUTE

    def check(from_rows):
        reader.refresh()
        for now in clock.now(), clock.now() + 9 * MINUTE:
            with monkeypatch.context() as patch:
                if from_rows:
                    patch.delattr(count_rows, "Counts")
                found = plain(reader.periods(now))
            assert found == plain(Counts(settings).periods(now)) and found[0][1]

    def write(*events):
        ingest.write(events)
        return materialize(settings)["item_counts"]

    assert write(*(shown(f"u{n}", "r", "abc") for n in range(40)), click("u0", "r", "a")) == 3
    check(from_rows=True)
    assert write(shown("v", "r", "d", DAY), shown("w", "r", "d", ahead)) == 1
    check(from_rows=True)
    assert write(*(shown(f"x{n}", "r", "e", 9 * DAY) for n in range(40))) == 5  # all counts age
    check(from_rows=True)
    rule_out(settings, [START], START, START + DAY)
    check(from_rows=False)
    materialize(settings)
    check(from_rows=True)
    ingest.write([shown("y", "r", "f", 9 * DAY)])
    materialize(settings, feast=False)
    check(from_rows=False)
    wipe(settings)
    check(from_rows=False)
    materialize(settings)
    check(from_rows=True)


def test_a_score_served_from_feasts_rows_equals_its_backtest_score(trained, tmp_path, monkeypatch):
    home = shutil.copytree(trained.home, tmp_path / "copy")
    settings, records = replace(trained, home=home, explore_share=0, store_deadline_ms=10_000), []
    materialize(settings)
    with monkeypatch.context() as patch:
        patch.delattr(count_rows, "Counts")
        response = ask(Scorer(settings, record=records.append), user_id="u1", items=["i1", "i2", "i3"])
    now = clock.now()
    feed(settings, *visit("u1", response.impression_id, now, ids(response)), *records)
    served = {(response.impression_id, one.item_id): one.score for one in response.items}
    assert served == pytest.approx(backtest_scores(settings, now, tmp_path), abs=1e-5)
