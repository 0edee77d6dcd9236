"""Many small parts, which readers merge."""

import pytest

from feature_repo.materialize import materialize
from feature_repo.offline import parts, sql
from feature_repo.offline.event_rows import EVENT, decode
from feature_repo.offline.log import Log
from slatewise.errors import SlatewiseError
from slatewise.storage import Storage
from tests.feature_repo.homes import shown
from tests.feature_repo.offline.test_tables import EACH_TYPE

pytestmark = pytest.mark.slow


def trickled(settings):
    log = Log(settings)
    for event in EACH_TYPE:
        log.append([event])
    return log


def events(log):
    rows = log.read(lambda db: sql.rows(db, f"SELECT {EVENT} FROM log ORDER BY 1"))
    return sorted(repr(decode(event)) for (event,) in rows)


@pytest.mark.parametrize("place", ["settings", "s3_settings"])
def test_small_and_large_parts_give_every_event_once(place, request, monkeypatch):
    monkeypatch.setattr("feature_repo.offline.event_rows.BATCH_BYTES", 2000)
    log = trickled(own := request.getfixturevalue(place))
    log.append(large := [shown("bob", f"r{n}", "ab") for n in range(parts.SMALL_ROWS)])
    assert events(log) == sorted(map(repr, EACH_TYPE + large))
    assert materialize(own, feast=False)["events"] == len(EACH_TYPE + large)
    assert events(log) == sorted(map(repr, EACH_TYPE + large))


def test_a_reader_starts_again_if_its_parts_are_committed_while_it_merges_them(settings, monkeypatch):
    log, get, meanwhile = trickled(settings), Storage.get, [lambda: materialize(settings, feast=False)]

    def overtaken(storage, path):
        content = get(storage, path)
        if "_landing" in path and meanwhile:
            meanwhile.pop()()
        return content

    monkeypatch.setattr(Storage, "get", overtaken)
    assert events(log) == sorted(map(repr, EACH_TYPE))
    assert not meanwhile


def test_a_damaged_small_part_is_named_and_the_others_are_kept(settings):
    trickled(settings)
    landed = sorted(settings.home.glob("tables/_landing/*"))
    landed[2].write_bytes(landed[2].read_bytes()[:-20])
    with pytest.raises(SlatewiseError, match=landed[2].name):
        materialize(settings, feast=False)
    assert sorted(settings.home.glob("tables/_landing/*")) == landed
