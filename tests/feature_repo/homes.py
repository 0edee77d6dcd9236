"""Events for tests, and all that a home holds in a form that can be compared."""

import random
from collections import Counter

import polars as pl

from feature_repo.items import counting
from feature_repo.items.counting import total
from feature_repo.materialize import materialize
from feature_repo.offline.event_rows import EVENT
from feature_repo.offline.log import Log
from feature_repo.offline.sources import Sources
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from slatewise.clock import DAY, HOUR, MINUTE, SECOND, parse_time
from slatewise.events import CLICK, DISPLAY, UNNAMED_CLICK, Click, Impression, ItemRecord, UserRecord

START = parse_time("2026-03-01")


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


def table(settings, name):
    return Sources(settings).scan(name).collect()


def versions(settings):
    return sorted(
        table(settings, "item_versions").select("item_id", "valid_from", "available", "fields").rows()
    )


def counts(settings):
    """Displays and clicks by item and minute."""
    rows = table(settings, "minute_counts").filter(pl.col("action").is_in([DISPLAY, CLICK]))
    return sorted(rows.group_by("item_id", "minute").agg(a=total(DISPLAY), b=total(CLICK)).rows())


def action_counts(settings):
    rows = table(settings, "minute_counts").filter(~pl.col("action").is_in([DISPLAY, CLICK, UNNAMED_CLICK]))
    return sorted(rows.group_by("item_id", "minute", "action").agg(pl.sum("count")).rows())


def contents(settings):
    derived = {name: sorted(table(settings, name).rows()) for name in ("items", *counting.TABLES)}
    lists = table(settings, "impressions").select("user_id", "impression_id", "timestamp", "items")
    return derived | {
        "log": [row for (row,) in Log(settings).query(f"SELECT {EVENT} FROM log ORDER BY 1")],
        "lists": sorted(lists.rows()),
        "states": states(settings),
        "versions": versions(settings),
    }


def plain_counts(settings):
    """Displays and clicks by item and minute, with a plain loop over the log."""
    displays, clicks = Counter(), Counter()
    for _, slate in Log(settings).slates():
        times = dict(zip(slate.items, slate.shown_at or [slate.timestamp] * len(slate.items), strict=True))
        displays.update((name, moment // MINUTE * MINUTE) for name, moment in times.items())
        for name, moment in slate.joined(settings.window).items():
            clicks[name, max(moment, times[name]) // MINUTE * MINUTE] += 1
    return sorted((*key, displays[key], clicks[key]) for key in displays | clicks)


def files(settings):
    return {path: path.read_bytes() for path in (settings.home / "tables").rglob("*") if path.is_file()}
