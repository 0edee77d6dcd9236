"""The CPU time of a search of the simulated shop's catalogue, in process and before any model.

python -m benchmarks.search_time [ITEMS]
"""

import statistics
import sys
import time

from benchmarks.holdout import Holdout
from benchmarks.search import END, Shop
from serving.scorer import Scorer
from slatewise.api import RankRequest

SEARCHES = 300


def main(items: int = 100_000) -> None:
    shop = Shop(0, items)
    records = [{"type": "item", "item_id": item, "fields": own} for item, own in enumerate(shop.records)]
    holdout, seconds = Holdout(records.__iter__, END), []
    scorer = Scorer(holdout.settings)
    for query in [shop.search().query for _ in range(1 + SEARCHES)]:
        started = time.process_time()
        assert scorer.rank(RankRequest("u", query=query)).items
        seconds.append(time.process_time() - started)
    first, *others = seconds
    print(f"{items:,} items: indexed in {first:.1f} s, searched in {1000 * statistics.median(others):.1f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
