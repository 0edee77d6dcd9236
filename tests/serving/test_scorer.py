import statistics

import pytest
from msgspec.structs import replace

from feature_repo.online import open_online
from serving.scorer import Scorer
from slatewise import clock
from slatewise.errors import SlatewiseError
from slatewise.registry import Registry
from tests.serving.homes import (
    ask,
    backtest_scores,
    feed,
    ids,
    item,
    scores,
    search_results,
    visit,
    with_two_models,
)
from tests.trained import SCENARIO

pytestmark = pytest.mark.slow

ITEMS = [f"i{number}" for number in range(60)]
LATER = SCENARIO.end + clock.DAY + 30 * clock.SECOND


@pytest.fixture
def home(trained, tmp_path):
    return with_two_models(trained, tmp_path)


@pytest.fixture
def encodings(monkeypatch):
    """The clicks that are put through PCAM and FCFM."""
    from slatewise.model.predictor import Predictor

    encoded, encode = [], Predictor.encode
    monkeypatch.setattr(Predictor, "encode", lambda self, new: encoded.extend(new) or encode(self, new))
    return encoded


def test_the_served_score_is_the_backtest_score(home, tmp_path):
    # One list falls in the minute before the request and one in its own, which the click rates leave out.
    for seconds in 40, 10:
        feed(
            home,
            *visit("u1", seconds, LATER - seconds * clock.SECOND, [*ITEMS[:5], "fresh"], ["i2", "fresh"]),
        )
    items = [
        *ITEMS[:20],
        "fresh",
        "stranger",
        {"item_id": "i30", "fields": {"price": 1.5, "brand": "brand-3"}},
    ]
    request = {"items": items, "fields": {"device": "ios"}, "surface": "search"}
    scorer, served, logged = Scorer(home), {}, []
    for user in "u0", "u1", "u2", "u140", "nobody":
        response = ask(scorer, LATER, user_id=user, **request)
        served |= {(response.impression_id, one.item_id): one.score for one in response.items}
        impression, click = visit(user, response.impression_id, LATER, items, ["i3"])
        logged += impression | request, click
    feed(home, *logged)
    assert len(served) == 5 * 23
    assert served == pytest.approx(backtest_scores(home, LATER, tmp_path), abs=1e-5)


def test_a_lean_impression_and_its_record_give_the_served_score(home, tmp_path):
    records, served, logged = [], {}, []
    scorer, shared = Scorer(home, record=records.append), {"fields": {"device": "ios"}, "surface": "search"}
    requests = {
        "u0": {"items": search_results()},
        "u1": {"items": search_results(), "ordered": False, "explore": 0.3},
        "nobody": {"items": search_results()},
        "u2": {},
    }
    for user, request in requests.items():
        response = ask(scorer, LATER, user_id=user, k=10, **shared, **request)
        served |= {(response.impression_id, one.item_id): one.score for one in response.items}
        logged += visit(
            user, response.impression_id, LATER + 5 * clock.MINUTE, ids(response), ids(response)[:1]
        )
    # What the user did between the answer and its display must not count.
    feed(home, *logged, *records, *visit("u0", "between", LATER + clock.MINUTE, ITEMS[:5], ["i2"]))
    assert len(served) == 40
    assert served == pytest.approx(backtest_scores(home, LATER + 2 * clock.MINUTE, tmp_path), abs=1e-5)


def test_moving_forward_in_time_reads_no_counts_again_and_changes_no_answer(home, monkeypatch):
    from feature_repo.items.counts import Counts

    start = SCENARIO.end - clock.DAY
    feed(home, *(item(f"new-{n}", price=n) | {"timestamp": start + n * clock.MINUTE} for n in range(300)))
    times = [start + seconds * clock.SECOND for seconds in (0, 1, 59, 60, 61, 10_800, 10_801, 20_000, 90_000)]

    def answers(scorer, now):
        return [ask(scorer, now, user_id="u0", **request).items for request in ({}, {"items": ITEMS})]

    expected, scorer, reads = [answers(Scorer(home), now) for now in times], Scorer(home), []
    monkeypatch.setattr(
        Counts, "periods", lambda *given, read=Counts.periods: reads.append(1) or read(*given)
    )
    assert [answers(scorer, now) for now in times] == expected and len(reads) == 1
    assert answers(scorer, times[0]) == expected[0] != expected[-1]
    feed(home, item(expected[0][0][0].item_id, False) | {"timestamp": start - 1})
    assert answers(scorer, times[0]) != expected[0]


def test_the_incoming_arm_keeps_the_callers_order_and_never_explores(home):
    experiment, records = Registry(home).start_experiment("incoming", 0.5), []
    users = {experiment.version_for(f"u{number}"): f"u{number}" for number in range(20)}
    scorer, request = Scorer(home, record=records.append), {"items": ITEMS, "exclude": ["i1"], "k": 4}
    response = ask(scorer, user_id=users["incoming"], explore=0.5, **request)
    assert (response.model_version, ids(response)) == ("incoming", ["i0", "i2", "i3", "i4"])
    assert list(scores(response).values()) == sorted(set(scores(response).values()), reverse=True)
    assert (records[0].model_version, records[0].swap_chance, len(records[0].candidates)) == (
        "incoming",
        0,
        59,
    )
    control = ask(scorer, user_id=users["1"], **request)
    assert control.model_version == "1" and ids(control) != ids(response)
    recommended = ask(scorer, user_id=users["incoming"], explore=0.5)
    assert recommended.model_version == "1" and not any(one.explored for one in recommended.items)


def test_stored_vectors_are_used_by_their_own_model_alone(home, encodings):
    from feature_repo.users.ingest import Ingest

    scorer = Scorer(home)
    encodings.clear()
    first = ask(scorer, LATER, user_id="u0", items=ITEMS)
    assert not encodings
    Registry(home).promote("2")
    scorer.refresh()
    encodings.clear()
    on_the_spot = ask(scorer, LATER, user_id="u0", items=ITEMS)
    assert encodings
    Ingest(home).reencode()
    encodings.clear()
    from_the_store = ask(scorer, LATER, user_id="u0", items=ITEMS)
    ask(scorer, user_id="u0"), ask(scorer, user_id="nobody")
    assert not encodings
    assert (first.model_version, on_the_spot.model_version) == ("1", "2")
    assert scores(on_the_spot) == pytest.approx(scores(from_the_store), abs=1e-5)
    assert scores(on_the_spot) != pytest.approx(scores(first), abs=1e-3)


def test_a_score_depends_on_the_user_and_on_the_incoming_order_only_if_there_is_one(home):
    scorer = Scorer(home)
    together = scores(ask(scorer, user_id="u0", items=ITEMS))
    assert list(together.values()) == sorted(together.values(), reverse=True)
    for ordered in True, False:
        one, other = (
            scores(ask(scorer, user_id="u0", items=some, ordered=ordered)) for some in (ITEMS, ITEMS[::-1])
        )
        assert (one != pytest.approx(other, abs=1e-6)) == ordered
    assert together != pytest.approx(scores(ask(scorer, user_id="u1", items=ITEMS)), abs=1e-3)
    halved = scores(ask(Scorer(replace(home, serving_precision="bf16")), user_id="u0", items=ITEMS))
    assert together == pytest.approx(halved, abs=0.01) and together != halved


def test_explain_names_the_clicks_that_imm_weighted_most(home):
    feed(home, *visit("new", "r", LATER, ["i1", "i2", "i3", "i4"], ["i2", "i3"]))
    scorer = Scorer(home)
    [ranked] = ask(scorer, user_id="new", items=["i9"], explain=True).items
    assert sorted((r.item_id, r.position, r.chosen_over) for r in ranked.explanation) == [
        ("i2", 2, ["i1", "i4"]),
        ("i3", 3, ["i1", "i4"]),
    ]
    assert sum(reason.weight for reason in ranked.explanation) == pytest.approx(1)
    assert ask(scorer, user_id="nobody", k=1, explain=True).items[0].explanation == []

    import torch

    predictor = scorer._snapshots.current.models["1"].predictor
    [row] = open_online(home).read(["u0"])
    target, _ = predictor.catalog.rows(["i9"], torch.tensor([LATER]).numpy(), ())
    e_t = predictor.bundle.network.embed(*map(torch.from_numpy, target[:3]))[0]
    weights, places = (torch.from_numpy(row.vectors) @ e_t).softmax(0).topk(3)
    reasons = ask(scorer, user_id="u0", items=["i8", "i9"], exclude=["i8"], explain=True).items[0].explanation
    assert [reason.item_id for reason in reasons] == [row.state.clicks[at].item_id for at in places]
    assert [reason.weight for reason in reasons] == pytest.approx(weights.tolist(), abs=1e-5)


def test_each_user_keeps_their_arm_of_an_experiment(home):
    experiment = Registry(home).start_experiment("2", 0.5)
    scorer, users = Scorer(home), [f"u{number}" for number in range(40)]
    served = [ask(scorer, user_id=user, k=1).model_version for user in users]
    assert served == [experiment.version_for(user) for user in users] and set(served) == {"1", "2"}
    assert ask(scorer, k=1).model_version == "1"


def test_a_damaged_bundle_is_refused_while_the_catalogue_goes_on(home):
    scorer, registry = Scorer(home), Registry(home)
    registry.promote("2")
    (registry.folder("2") / "weights.safetensors").write_bytes(b"cut short")
    feed(home, item("just in", launch="today"))
    with pytest.raises(SlatewiseError):
        scorer.refresh()
    response = ask(scorer, user_id="u0", filter={"launch": "today"})
    assert (response.model_version, ids(response)) == ("1", ["just in"])


def test_a_damaged_challenger_does_not_keep_the_serving_model_from_starting(home):
    Registry(home).start_experiment("2", 0.5)
    (Registry(home).folder("2") / "weights.safetensors").write_bytes(b"cut short")
    scorer = Scorer(home)
    assert {ask(scorer, user_id=f"u{number}", k=1).model_version for number in range(20)} == {"1"}


def test_without_the_store_the_answer_is_a_strangers_and_says_so(home):
    stranger = ask(Scorer(home), user_id="nobody", items=ITEMS)
    response = ask(Scorer(replace(home, redis_url=f"unix://{home.home}/no.sock")), user_id="u0", items=ITEMS)
    assert (response.degraded, stranger.degraded, response.items) == (True, False, stranger.items)


def test_recommendations_find_the_exhaustive_top_ten_among_thousands(home):
    from benchmarks.retrieval import overlaps
    from streaming.simulator import Scenario, simulate

    records = (one for one in simulate(Scenario(items=5000, lists=0)) if one["type"] == "item")
    feed(home, *(item(f"new-{one['item_id']}", new=True, **one["fields"]) for one in records))
    assert statistics.fmean(overlaps(home, 10)["retrieval"]) >= 0.9
    shares = overlaps(home, 20, {"new": True})  # never shown, so popularity knows nothing of them
    assert statistics.fmean(shares["retrieval"]) >= 0.9 > statistics.fmean(shares["popularity"])
    top = ids(ask(scorer := Scorer(home), user_id="u0", k=700))
    assert len({*top, *ids(ask(scorer, user_id="u0", k=700, exclude=top))}) == 1400
