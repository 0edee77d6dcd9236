from collections import Counter

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from serving import exploration
from serving.exploration import explore_rarely, explore_slots, share_of_slots
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import RankKeys, RankRequest
from slatewise.messages import MAX_EVENT_BYTES, parse
from slatewise.registry import Registry
from slatewise.settings import Settings
from tests.serving.homes import ask, feed, ids, item, visit

KNOWN = [f"k{number:02}" for number in range(15)]
NEW = [f"n{number:03}" for number in range(300)]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Before any model: KNOWN in falling order of click rate, and NEW, which rank below the first twelve."""
    settings = Settings(home=tmp_path_factory.mktemp("shop"))
    lists = (visit(n, "r", "2026-01-01", KNOWN, KNOWN[: 12 - n] if n < 12 else []) for n in range(20))
    duds = (visit(n, "dud", "2026-01-01", [f"d{at}" for at in range(200)]) for n in range(20))
    records = [item(one, new=one in NEW) for one in KNOWN + NEW]
    feed(settings, *records, *(event for events in (*lists, *duds) for event in events))
    return settings


def answers(settings, count, **request):
    records = []
    scorer = Scorer(settings, record=records.append, seed=0)
    responses = [ask(scorer, **{"user_id": "u"} | request) for _ in range(count)]
    return responses, records


@pytest.mark.parametrize(
    ("asked", "chance"),
    [
        ({"items": KNOWN[::-1]}, 0.02),
        ({"items": [*KNOWN[:9], "n001"]}, 0.02),  # the new item is in the first slots already
        ({"items": KNOWN + NEW[:5]}, 0.01),
        ({"items": KNOWN + NEW[:5], "k": 4}, 0.01),
        ({"filter": {"new": False}}, 0.02),
        ({"k": 12}, 0.01),
    ],
)
def test_one_answer_in_fifty_has_a_swap_or_a_new_item_and_its_record_says_which(shop, asked, chance):
    [best] = map(ids, answers(shop, 1, explore=0, **asked)[0])
    responses, records = answers(shop, 2000, **asked)
    slots = min(len(best), 10)
    for response, record in zip(responses, records, strict=True):
        expected, marked = best.copy(), list(record.explored)
        if record.swapped:
            other = record.swapped[1] - 1
            assert record.swapped[0] == 1 and 0 < other < slots and not marked
            expected[0], expected[other] = marked = [best[other], best[0]]
        elif marked:
            assert marked[0] in NEW and marked[0] not in best[:slots]
            expected = [*best[: slots - 1], *marked, *(one for one in best[slots - 1 :] if one not in marked)]
        assert (ids(response), record.top) == (expected[: len(best)], expected[:slots])
        assert [one.item_id for one in response.items if one.explored] == marked
        assert record.swap_chance == chance
    assert np.mean([bool(one.swapped) for one in records]) == pytest.approx(chance, rel=0.5)
    assert np.mean([bool(one.explored) for one in records]) == pytest.approx(0.02 - chance, rel=0.5)


@pytest.mark.parametrize(
    "asked",
    [
        {"items": [{"item_id": one, "bid": 1} for one in KNOWN + NEW[:5]]},
        {"items": KNOWN + NEW[:5], "explore": 0},
        {"surface": "fixed"},
        {"items": ["k00"]},
    ],
)
def test_bids_and_a_share_of_zero_fix_the_answer(shop, asked, monkeypatch):
    monkeypatch.setattr(exploration, "CHANCE", 1)
    responses, records = answers(replace(shop, surfaces={"fixed": RankKeys(explore=0)}), 20, **asked)
    assert len({tuple(ids(one)) for one in responses}) == 1
    assert not any(one.swap_chance or one.swapped or one.explored for one in records)


def test_draws_happen_as_often_as_their_records_say(monkeypatch):
    monkeypatch.setattr(exploration, "CHANCE", 1)
    pool = ["good", "poor", "good but shown"], np.array([-1.0, -5, -1]), np.array([0, 0, 9])
    random = np.random.default_rng(0)
    drawn = [explore_rarely(list("abcd"), lambda: pool, random) for _ in range(6000)]
    swaps = Counter(one.swapped for one in drawn if one.swapped)
    assert swaps == pytest.approx({(1, 2): 1000, (1, 3): 1000, (1, 4): 1000}, rel=0.1)
    chances = {item_id: chance for one in drawn for item_id, chance in one.explored.items()}
    assert chances["good"] > chances["poor"] > chances["good but shown"]
    counts = Counter(item_id for one in drawn for item_id in one.explored)
    assert {item_id: count / 6000 for item_id, count in counts.items()} == pytest.approx(chances, abs=0.015)


def test_a_share_is_given_on_average_and_mostly_to_the_least_shown():
    random, shown = np.random.default_rng(0), np.array([0, 0, 50, 0, 0])
    assert np.mean([share_of_slots(3, 0.1, random) for _ in range(10_000)]) == pytest.approx(0.3, abs=0.03)
    selections = [explore_slots(list("abcde"), 2, 1, shown, random) for _ in range(300)]
    drawn = Counter("".join(one.ids) for one in selections)
    assert min(drawn["ad"], drawn["ae"]) > 100 and drawn["ac"] < 5
    assert list(selections[0].explored.values()) == pytest.approx([0.5], abs=0.001)


def test_a_record_holds_the_request_and_is_an_event(shop):
    items = ["k03", {"item_id": "k01", "fields": {"match": 0.5}}, "n001", "k02", "k03"]
    asked = {"items": items, "exclude": ["k02"], "filter": {"new": False}, "fields": {"query": "q"}}
    settings = replace(shop, explore_share=0, surfaces={"feed": RankKeys(ordered=False)})
    [response], [record] = answers(settings, 1, surface="feed", user_id=7, **asked)
    assert (record.candidates, record.candidate_fields) == (["k03", "k01"], [{}, {"match": 0.5}])
    assert (record.user_id, record.impression_id, record.top) == ("7", response.impression_id, ["k01", "k03"])
    assert (record.fields, record.surface, record.ordered) == ({"query": "q"}, "feed", False)
    assert parse(msgspec.json.encode(record), arrival=clock.now()) == record
    assert answers(settings, 1, surface="feed", ordered=True, **asked)[1][0].ordered

    [sampled] = answers(settings, 1, filter={"new": True}, exclude=NEW[298:])[1]
    assert (sampled.candidates, sampled.retrieved, sampled.ordered) == (NEW[:298:3], True, False)
    assert answers(settings, 1, filter={"new": False})[1][0].candidates == KNOWN


def test_probes_and_requests_without_a_user_are_not_recorded(shop):
    scorer = Scorer(shop, record=pytest.fail)
    assert scorer.rank(RankRequest()).items and scorer.rank(RankRequest("u"), record=False).items


@pytest.mark.parametrize(("k", "whole"), [(20, 20), (None, 10)])
def test_a_large_record_sheds_text_but_that_of_the_returned_items(shop, k, whole):
    items = [{"item_id": n, "fields": {"price": n, "text": "x" * 1000, "tags": ["a"]}} for n in range(1500)]
    [response], [record] = answers(shop, 1, items=items, k=k, explore=0)
    assert len(msgspec.json.encode(record)) <= MAX_EVENT_BYTES
    assert [fields["price"] for fields in record.candidate_fields] == list(range(1500))
    kept = [one for one, own in zip(record.candidates, record.candidate_fields, strict=True) if len(own) == 3]
    assert kept == ids(response)[:whole]


def test_after_the_gate_refuses_the_first_model_ordered_candidates_stay_as_given(settings, monkeypatch):
    monkeypatch.setattr(exploration, "CHANCE", 1)
    feed(settings, *visit("u", "r", "2026-01-01", ["a", "b", "c"], ["c"]))
    scorer, given = Scorer(settings), ["a", "b", "c"]
    assert ids(ask(scorer, items=given, explore=0, objective="purchase"))[0] == "c"
    Registry(settings).register(lambda folder: (folder / "weights").touch(), {"passed": False})
    scorer.refresh()
    response = ask(scorer, user_id="u", items=given)
    assert (ids(response), response.model_version) == (given, None)
    assert response.items[0].score > response.items[1].score > response.items[2].score
    bidders = [{"item_id": one, "bid": 1} for one in given]
    for asked in {"items": given, "ordered": False}, {"items": bidders}, {}:
        assert ids(ask(scorer, explore=0, **asked))[0] == "c"
