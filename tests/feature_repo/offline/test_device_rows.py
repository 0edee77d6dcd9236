import pickle
import random
from collections import Counter

import pytest

from feature_repo.forget import forget
from feature_repo.materialize import materialize
from feature_repo.offline import sql
from feature_repo.offline.buckets import EVERYONE, bucket
from feature_repo.offline.log import Log
from slatewise.clock import DAY, HOUR
from slatewise.events import Identify
from tests.feature_repo.homes import START, click, load, shown
from tests.feature_repo.offline.test_attribution import shop

SHARDS = [(0, 2), (1, 2)]


@pytest.fixture(autouse=True)
def few_shards(monkeypatch):
    monkeypatch.setattr("feature_repo.offline.log.FEWEST_SHARDS", len(SHARDS))


def histories(log, shards, until=None):
    return {
        person: Counter(map(repr, entries))
        for shard in shards
        for person, entries in log.histories(HOUR, until=until, shard=shard)
    }


@pytest.mark.parametrize("few", [0, 20])
def test_shards_give_everyone_their_history_however_the_log_changes_after_the_copy(
    settings, monkeypatch, few
):
    monkeypatch.setattr("feature_repo.offline.attribution.FEW_PERIODS", few)
    events, log = shop(random.Random(4)), Log(settings)
    old = [shown("tablet", "old", "ab", -9 * DAY), Identify("cy", "tablet", START - 8 * DAY)]
    load(settings, [*old, shown("watch", "unlinked", "ab", -9 * DAY), *events[::2]])

    def check(until=None):
        assert histories(log, SHARDS, until) == histories(Log(settings), [EVERYONE], until)

    log.append([click("tablet", "old", "a", -9 * DAY + 1)])
    check()
    log.append([*events[1::2], Identify("ann", "watch", START)])
    check()
    materialize(settings, feast=False)
    check(START + 2 * HOUR)
    forget(settings, "phone")
    check()


@pytest.mark.parametrize("place", ["settings", "s3_settings"])
def test_a_shard_reads_only_its_own_peoples_rows_and_devices_come_from_the_copy(place, request, monkeypatch):
    settings = request.getfixturevalue(place)
    devices = {f"device-{number}": f"account-{number}" for number in range(40)}
    logins = [Identify(account, device, START) for device, account in devices.items()]
    load(settings, [*logins, *(shown(device, "r", "ab") for device in devices)])
    log = pickle.loads(pickle.dumps(Log(settings)))
    monkeypatch.delattr("feature_repo.offline.device_rows.sent_by")
    for index, count in SHARDS:
        lists = "SELECT id FROM log WHERE kind = 'impression' ORDER BY id"
        found = log.read(lambda db, query=lists: sql.column(db, query), shard=(index, count))
        wanted = [one for one in devices if index in (bucket(one) >> 15, bucket(devices[one]) >> 15)]
        assert list(found) == sorted(wanted)
