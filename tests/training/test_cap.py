import random

import polars as pl

from slatewise.clock import DAY, HOUR
from slatewise.slate import Slate
from tests.feature_repo.items.test_counting import DISPLAYS, counted
from training.cap import Cap


def test_training_keeps_the_displays_that_the_counts_keep():
    draw, cap = random.Random(0), Cap()
    lists = [
        (user, Slate(str(hour), hour * HOUR, draw.sample("abcdef", 3))) for user in "uv" for hour in range(48)
    ]
    kept = [
        (item, slate.timestamp)
        for user, slate in lists
        for item, weight in zip(slate.items, cap.weights(user, slate), strict=True)
        if weight
    ]
    rows = [(user, one.impression_id, item, one.timestamp, None) for user, one in lists for item in one.items]
    days = pl.DataFrame(rows, DISPLAYS, orient="row").group_by(pl.col("shown_at") // DAY)
    counts = pl.concat(counted(day.rows())["minute_counts"] for _, day in days)
    found = [(item, minute) for item, minute, *_, count in counts.rows() for _ in range(count)]
    assert sorted(kept) == sorted(found) and len(kept) < len(rows) / 2
