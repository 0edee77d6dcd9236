import json

import polars as pl

from feature_repo.items import versions
from feature_repo.items.versions import Versions
from slatewise.clock import DAY, HOUR
from tests.serving.homes import feed, item

START = 20_000 * DAY


def prices(frame):
    return [(name, json.loads(fields)["price"]) for name, fields in frame["item_id", "fields"].rows()]


def test_readers_give_the_same_in_small_frames_and_a_worker_reads_only_what_is_new(settings, monkeypatch):
    monkeypatch.setattr(versions, "FRAME_ROWS", 20)
    every = [(name, hour) for name in "abcdef" for hour in range(0, 96, 6)]
    feed(settings, *(item(name, price=hour) | {"timestamp": START + hour * HOUR} for name, hour in every))
    table = Versions(settings)
    frames, (count, written) = list(table.history()), table.extent()
    assert len(frames) > 1 and count == len(every)
    assert prices(pl.concat(frames).sort("item_id", maintain_order=True)) == every
    assert prices(table.at(START + 30 * HOUR)) == [(name, 30) for name in "abcdef"]
    assert table.next_change(START + 30 * HOUR) == START + 36 * HOUR
    daily = table.daily_sample(6, START + 2 * DAY, START + 80 * HOUR)
    assert prices(daily) == [(name, hour) for name in "abcdef" for hour in (42, 66, 78)]

    feed(settings, item("b", price=1) | {"timestamp": START + 80 * HOUR})
    assert prices(pl.concat(Versions(settings).history(written))) == [("b", 1), ("b", 84), ("b", 90)]
