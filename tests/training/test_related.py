"""The tables of related items, and the features that read them."""

import numpy as np
import polars as pl
import pytest

from feature_repo.forget import forget
from feature_repo.offline.log import Log
from slatewise.clock import HOUR
from slatewise.features import kernel, related
from slatewise.features.examples import Collector
from slatewise.model.bundle import Bundle
from slatewise.registry import Registry
from slatewise.slate import Slate
from slatewise.state import PastAction, UserState
from tests.orders import CUT, END, OWN_PAGE, act
from tests.serving.homes import feed
from tests.serving.homes import item as record
from training.backtest import Registered
from training.related import FADE, PRIOR, fill, make_tables


def neighbours(ids, table):
    pairs = zip(*table["lifts"].nonzero(), strict=True)
    return {(ids[row], ids[table["neighbours"][row, slot]]) for row, slot in pairs}


def pair(name, one, other, timestamp, users=2, action="view"):
    return [
        act(f"{name}{user}", item, timestamp + at, action)
        for user in range(users)
        for at, item in enumerate((one, other))
    ]


def both_ways(*pairs):
    return {*pairs, *(one[::-1] for one in pairs)}


def test_a_table_holds_only_what_two_users_chose_before_its_time(settings):
    loner = [act("loner", item, END - 5 * HOUR + at) for at, item in enumerate("ac" * 50)]
    hated, ruled_out = pair("h", "a", "d", END - 5 * HOUR, action="hate"), pair("r", "b", "c", END - 9 * HOUR)
    feed(
        settings,
        *map(record, "abcd"),
        *pair("u", "a", "b", END - 3 * HOUR),
        *pair("v", "c", "d", END - HOUR),
        *loner,
        *hated,
        *ruled_out,
    )
    times, spans = [END - 3 * HOUR, END - HOUR, END], [(END - 9 * HOUR, END - 8 * HOUR)]
    ids, tables = make_tables(Log(settings), times, ["hate"], spans)
    assert [neighbours(ids, table) for table in tables] == [
        set(),
        both_ways(("a", "b")),
        both_ways(("a", "b"), ("c", "d")),
    ]
    assert [table["trends"][ids.index("c")].any() for table in tables] == [False, False, True]

    forget(settings, "v0")
    ids, [table] = make_tables(Log(settings), [END], ["hate"], spans)
    assert neighbours(ids, table) == both_ways(("a", "b"))
    assert "d" not in ids


def test_an_id_with_no_record_needs_five_users_before_a_tables_time(settings):
    feed(settings, *pair("u", "a", "b", END - 3 * HOUR, 4), *pair("v", "a", "b", END - HOUR, 1))
    feed(settings, *pair("w", "a", "orders/ann", END - 3 * HOUR, 4))
    ids, tables = make_tables(Log(settings), [END - HOUR, END], [], [])
    assert ids == ["a", "b"]
    assert tables["users"].tolist() == [[8, 0], [9, 5]]


def test_no_bundle_holds_a_page_that_one_user_keeps_viewing(first_day):
    folder = Registry(first_day[0]).folder("1")
    assert "garden-0" in Bundle.load(folder).schema.item_ids
    assert not any(OWN_PAGE.encode() in file.read_bytes() for file in folder.iterdir())


def test_lifts_are_those_of_plain_counting_and_factors_follow_them():
    random = np.random.default_rng(0)
    histories = [random.permutation(6)[:4] + 6 * (user % 3) for user in range(600)]
    rows = [(user, item, 0) for user, items in enumerate(histories) for item in items.tolist()]
    [table], counts = related.blank(1, 18), np.zeros((18, 18))
    fill(table, pl.DataFrame(rows, ["person", "item", "timestamp"], orient="row"))
    distances = abs(np.subtract.outer(range(4), range(4)))
    for items in histories:
        counts[np.ix_(items, items)] += FADE ** (distances - 1.0) * (distances > 0)
    expected = np.outer(counts.sum(1), counts.sum(1)) / counts.sum()
    row, slot = table["lifts"].nonzero()
    assert len(row) == 18 * 5
    assert table["lifts"][row, slot] == pytest.approx(
        np.log((counts + 1) / (expected + 1))[row, table["neighbours"][row, slot]], rel=1e-4
    )
    together = np.equal.outer(np.arange(18) // 6, np.arange(18) // 6)
    shrunk = counts.sum(1) / (counts.sum(1) + PRIOR)
    assert table["factors"] @ table["factors"].T == pytest.approx((3 * together - 1) * shrunk**2, abs=0.15)


def test_features_read_the_table_of_their_time_and_skip_dislikes(first_day):
    settings, _ = first_day
    bundle, predictor = Bundle.load(Registry(settings).folder("1")), Registered(settings, "1", 0).predictor
    names, ids = [feature.name for feature in kernel.features(bundle.schema)], bundle.schema.related_ids
    history, shown = ["toys-0", "nowhere", "garden-0"], ["garden-1", "toys-1", "nowhere", "garden-1"]
    state = UserState(actions={"view": [PastAction(at, item) for at, item in enumerate(history, 1)]})
    state.actions["hate"] = [PastAction(9, "books-0")]
    collector, first = Collector(predictor.catalog, bundle.window), int(bundle.related["since"][0])
    for timestamp in first - 1, first, CUT:
        collector.add(state, Slate("l", timestamp, shown, [1] * 4))
    features = collector.finish(predictor.rates).features.reshape(3, 4, -1)
    found = features[:, :, [names.index("related.lately.lift"), names.index("related.lately.match")]]
    assert not found[0].any()
    assert not found[:, 2].any()
    weights = {"garden-0": 2.44**-0.75, "toys-0": 0.64 * 2.44**-0.75}
    for table, own in zip(bundle.related, found[1:], strict=True):
        for place in 0, 1, 3:
            row, lift, product = ids.index(shown[place]), 0, 0
            for item, weight in weights.items():
                lift += (
                    weight * table["lifts"][ids.index(item)] @ (table["neighbours"][ids.index(item)] == row)
                )
                product += weight * table["factors"][ids.index(item)] @ table["factors"][row]
            assert product > 0.1 or place == 1
            assert own[place] == pytest.approx([lift, np.sign(product) * np.log1p(abs(product))], abs=1e-4)
