"""Events for tests, and all that a home holds in a form that can be compared."""

import json
import random
import re
from collections import Counter

import polars as pl

from feature_repo.folder import Folder
from feature_repo.ingest import Ingest
from feature_repo.log import Log
from feature_repo.materialize import materialize
from feature_repo.online import open_online
from feature_repo.sources import Sources
from slatewise.clock import DAY, HOUR, MINUTE, SECOND, parse_time
from slatewise.events import Click, Impression, ItemRecord, UserRecord

START = parse_time("2026-03-01")
_ARRIVAL = re.compile(r',"arrival":\d+')


def shown(user, key, items, at=0):
    return Impression(user, key, START + at, list(items), list(range(1, len(items) + 1)))


def click(user, key, item, at=SECOND):
    return Click(user, key, START + at, item)


def item(item_id, at=0, available=None, **fields):
    return ItemRecord(item_id, available, timestamp=START + at, fields=fields)


def traffic(seed, lists=90, users=("ann", "bob")):
    """More lists than a state keeps, over several days, with scrolling and late, early and orphan clicks."""
    chance = random.Random(seed)
    events = [item(name, -DAY, kind=chance.choice("xy"), tags=["t", name]) for name in "abcdef"]
    events += [item("a", DAY, kind="z"), UserRecord(users[0], timestamp=START, fields={"city": "Lyon"})]
    for number in range(lists):
        user, key, at = chance.choice(users), f"r{number}", chance.randrange(3 * 24 * 6) * 10 * MINUTE
        for delay in chance.choice([[0], [0], [0, 2 * MINUTE], [0, 3 * HOUR], []]):
            events.append(shown(user, key, chance.sample("abcdefgh", 4), at + delay))
        for _ in range(chance.randrange(5)):
            delay = chance.choice([SECOND, SECOND, 90 * SECOND, -SECOND, 30 * HOUR])
            events.append(click(user, key, chance.choice("abcdefgh"), at + delay))
    return events


def load(settings, *batches):
    ingest = Ingest(settings)
    for batch in batches:
        ingest.write(batch)
        materialize(settings, feast=False)
    return settings


def states(settings):
    online = open_online(settings)
    users = sorted(online.users())
    return {user: row.state for user, row in zip(users, online.read(users), strict=True)}


def contents(settings):
    sources = Sources(settings)
    attributes = pl.read_parquet(sources.attribute_rates_file).drop("event_timestamp")
    contexts = pl.concat(map(pl.read_parquet, sources.contexts_folder.glob("*.parquet")))
    return {
        "log": sorted(
            _ARRIVAL.sub("", row) for (row,) in Log(settings).query("SELECT event FROM log ORDER BY 1")
        ),
        "states": states(settings),
        "versions": sources.item_versions().rows(),
        "counts": [row for frame in list(sources.item_counts(0))[1:] for row in frame.rows()],
        "totals": next(sources.item_counts(START + 99 * DAY)).rows(),
        "attributes": sorted(attributes.rows()),
        "contexts": sorted(contexts.rows(), key=lambda row: row[:5]),
    }


def plain_counts(settings):
    """Displays and clicks by item and minute, and by attribute, with a plain loop over the log."""
    displays, clicks = Counter(), Counter()
    for _, slate in Log(settings).slates():
        times = dict(zip(slate.items, slate.shown_at or [slate.timestamp] * len(slate.items), strict=True))
        displays.update((name, moment // MINUTE * MINUTE) for name, moment in times.items())
        for name, moment in slate.joined(settings.window).items():
            clicks[name, max(moment, times[name]) // MINUTE * MINUTE] += 1
    counts = sorted(
        ((*key, displays[key], clicks[key]) for key in displays | clicks), key=lambda r: (r[1], r[0])
    )
    fields = {name: json.loads(text) for name, _, _, text in Sources(settings).item_versions().rows()}
    attributes = {}
    for name, _, times_shown, times_clicked in counts:
        for field, values in fields.get(name, {}).items():
            for value in values if isinstance(values, list) else [values]:
                sums = attributes.get((field, value), (0, 0))
                attributes[field, value] = sums[0] + times_shown, sums[1] + times_clicked
    return counts, sorted((*key, *sums) for key, sums in attributes.items())


def files(settings):
    return {path: path.read_bytes() for path in Folder(settings).root.rglob("*") if path.is_file()}
