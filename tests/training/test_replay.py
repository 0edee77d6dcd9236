from itertools import count, islice

from feature_repo.offline.attribution import FOREVER
from feature_repo.offline.histories import Entry
from feature_repo.offline.log import Log
from slatewise.events import Click, Impression, UserRecord
from slatewise.state import MAX_LISTS
from training.replay import replay, requests


def test_a_list_sees_only_strictly_earlier_events(settings):
    events = [
        UserRecord("u", timestamp=20, fields={"city": "Lyon"}),
        Impression("u", "first", 10, ["a", "b"], [1, 2]),
        Click("u", "first", 11, "a"),
        Click("u", "first", 20, "b"),
        Impression("u", "first", 25, ["z"], [3]),
        Impression("u", "second", 20, ["c"], [1]),
        Click("u", "second", 5, "c"),
        Impression("u", "third", 30, ["d"], [1]),
    ]
    Log(settings).append(events)
    seen = [
        ([(c.item_id, c.context) for c in state.clicks], list(state.stamps))
        for _, state, _ in requests(Log(settings), 99, None, None)
    ]
    assert seen == [
        ([], []),
        ([("a", ["b"])], []),
        ([("a", ["b", "z"]), ("b", ["a", "z"]), ("c", [])], ["city"]),
    ]


def test_a_history_is_replayed_in_time_order_without_being_held(settings):
    endless = (Entry(Impression("bot", str(n), n, ["a"], [1]), str(n), 0, 0, FOREVER) for n in count())
    assert [len(state.lists) for state, _ in islice(replay(endless, 99), 100)][-1] == MAX_LISTS
    lists = [Impression("u", name, moment, ["a"], [1]) for name, moment in (("c", 5), ("a", 9), ("b", 7))]
    Log(settings).append([*lists, Click("u", "a", 1, "a"), Click("u", "orphan", 2, "a")])
    found = requests(Log(settings), 99, None, None)
    assert [(slate.impression_id, len(state.lists)) for _, state, slate in found] == [
        ("c", 0),
        ("b", 1),
        ("a", 2),
    ]
