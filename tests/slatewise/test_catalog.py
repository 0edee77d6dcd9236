"""Item versions and running counts, which live in files, against plain lists."""

import json

import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from slatewise.clock import DAY, HOUR, MINUTE
from slatewise.events import DISPLAY
from slatewise.features import tape, versions
from slatewise.features.catalog import Catalog
from slatewise.features.rates import Rates
from slatewise.features.timeline import Period, Timeline
from tests.slatewise.shop import COLUMNS, SCHEMA

ITEMS = "abc"
hours = st.integers(0, 100)
histories = st.dictionaries(st.tuples(st.sampled_from(ITEMS), hours), st.integers(0, 10), max_size=80)


def frame(history):
    rows = [
        (item, hour * HOUR, json.dumps({"price": price})) for (item, hour), price in sorted(history.items())
    ]
    return pl.DataFrame(
        rows, {"item_id": pl.String, "valid_from": pl.Int64, "fields": pl.String}, orient="row"
    )


def state(history, item, timestamp):
    known = [
        price
        for (own, hour), price in sorted(history.items())
        if own == item and hour * HOUR < max(timestamp, 1)
    ]
    return {"price": known[-1]} if known else {}


def assert_holds(catalog, history):
    asked = [(item, hour * HOUR) for item in ITEMS + "z" for hour in range(102)]
    rows, row_of = catalog.rows([item for item, _ in asked], np.array([time for _, time in asked]), ())
    tokens, numbers = COLUMNS.encode([state(history, *one) for one in asked])
    assert (rows.tokens[row_of] == tokens).all() and (rows.numbers[row_of] == numbers).all()
    assert len(catalog.versions) == len(history)


@settings(max_examples=30)
@given(histories, histories)
def test_an_update_replaces_each_items_later_versions_and_leaves_the_old_catalogue_alone(old, new):
    before = Catalog(SCHEMA, frame(old).iter_slices(7))
    after = before.updated([frame(new)])
    kept = {key: price for key, price in old.items() if not any(i == key[0] and h <= key[1] for i, h in new)}
    assert_holds(before, old)
    assert_holds(after, kept | new)


def test_counts_follow_attributes_and_periods_in_any_order_of_asking(monkeypatch):
    monkeypatch.setattr(tape, "BLOCK_ROWS", 16)
    monkeypatch.setattr(versions, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(versions, "SEARCHES", 2)
    random, asked = np.random.default_rng(0), []
    history = {(item, hour): int(random.integers(11)) for item in ITEMS for hour in range(0, 100, 3)}
    steps = pl.DataFrame({"minute": np.sort(random.integers(6000, size=300)) * MINUTE}).with_columns(
        item_id=random.choice(list(ITEMS), 300), action=pl.lit(DISPLAY), count=1.0
    )

    def known(timestamp):
        """From the third day on, what came before it counts half."""
        halved = (pl.col("minute") < 2 * DAY) & (timestamp >= 2 * DAY)
        return steps.filter(pl.col("minute") < timestamp).with_columns(count=1 - halved / 2)

    def periods(since):
        asked.append(since)
        for start, end in [(since, 2 * DAY), (2 * DAY, 9 * DAY)] if since < 2 * DAY else [(since, 9 * DAY)]:
            yield Period(start, known(start), [steps.filter(pl.col("minute").is_between(start, end, "left"))])

    catalog = Catalog(SCHEMA, [frame(history)])
    rates = Rates(catalog, Timeline(3 * DAY, periods))
    for timestamp in [80 * HOUR, 30 * HOUR, *(random.integers(1440, 6100, size=40) * MINUTE).tolist()]:
        rates.move_to(timestamp)
        expected = np.zeros(COLUMNS.token_count)
        for item in ITEMS:
            count = known(timestamp).filter(item_id=item)["count"].sum()
            assert rates.items[catalog.index[item], 0] == count
            expected[COLUMNS.encode([state(history, item, timestamp)])[0][0, -1]] += count
        assert rates.tokens[1:, 0].tolist() == expected[1:].tolist()
    assert asked == [3 * DAY, DAY]

    times = random.integers(DAY, 6100 * MINUTE, size=900)
    rows, shown = catalog.rows(random.choice(list(ITEMS), len(times)).tolist(), times, ())
    together, _ = rates.of_lists(rows, shown, np.arange(1 + len(times)), times)
    for at in times.argsort():
        rates.move_to(int(times[at]))
        assert together[at].tolist() == rates.features(rows, shown[[at]])[0].tolist()
