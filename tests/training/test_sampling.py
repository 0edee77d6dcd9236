"""Learning from actions, alone and beside displayed lists."""

import csv
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from feature_repo.offline.log import Log
from infra.cli import main
from serving.scorer import Scorer
from slatewise.clock import DAY, HOUR, MINUTE, SECOND
from slatewise.events import Action
from slatewise.model.bundle import Bundle
from slatewise.registry import Registry
from tests.orders import AISLES, CUT, END, SIZE, USERS, act, actions, aisle, records
from tests.serving.homes import ask, backtest_scores, feed, ids, scores, visit
from training.cap import DAILY_CHOICES, Cap
from training.dataset import logged_requests
from training.pipeline import train
from training.sampling import NEGATIVES, Sampler, sampler_for, sampler_for_training
from training.validation.profile import Day

SHELF = [f"{name}-7" for name in AISLES]


def test_actions_alone_pass_the_gate_and_the_report_says_what_the_scores_are(first_day):
    _, done = first_day
    assert done["promoted"]
    assert not done["calibrated"]
    assert done["lift"] == {}
    assert done["metrics"]["Candidate"]["auc"] > done["metrics"]["Popularity"]["auc"] + 0.15
    assert "order items, and are not click probabilities" in Path(done["report"]).read_text()


def test_the_model_puts_a_users_own_aisle_first_and_knows_what_is_bought(first_day):
    scorer = Scorer(first_day[0])
    firsts = [aisle(ids(ask(scorer, END, user_id=f"u{user}", items=SHELF))[0]) for user in range(40)]
    assert sum(found == AISLES[user % len(AISLES)] for user, found in enumerate(firsts)) >= 36
    bought = scores(ask(scorer, END, user_id="u0", items=["garden-4", "garden-5"], objective="purchase"))
    assert bought["garden-5"] > bought["garden-4"]


def test_a_served_score_equals_its_backtest_score(first_day, tmp_path):
    settings, _ = first_day
    sampler = sampler_for(settings, CUT, END)
    requests = logged_requests(Log(settings), settings.window, CUT, None, sample=sampler)
    user_id, slate = next((user, slate) for user, state, slate in requests if state.actions)
    expected = backtest_scores(settings, CUT, tmp_path)
    live = replace(settings, home=tmp_path / "home")
    feed(live, *records(), *(one for one in actions() if one["timestamp"] < slate.timestamp))
    Registry(live).promote(Registry(live).register(Bundle.load(Registry(settings).folder("1")).save, {}))
    served = scores(ask(Scorer(live), slate.timestamp, user_id=user_id, items=slate.items, ordered=False))
    assert served == pytest.approx({item: expected[slate.impression_id, item] for item in served}, rel=1e-4)


def test_evaluate_says_that_its_figures_are_of_actions(first_day, capsys, tmp_path):
    out = tmp_path / "scores.csv"
    assert (
        main(["evaluate", "--since", str(CUT), "--scores", str(out), "--home", str(first_day[0].home)]) == 0
    )
    later = sum(one["timestamp"] >= CUT for one in actions())
    printed = capsys.readouterr().out
    assert f"{later} actions" in printed
    assert "not click probabilities" in printed
    with out.open() as file:
        assert len(list(csv.DictReader(file))) == later * (1 + NEGATIVES)


def test_as_lists_arrive_one_model_learns_from_both_and_is_calibrated(first_day, tmp_path):
    settings = replace(first_day[0], home=shutil.copytree(first_day[0].home, tmp_path / "home"))
    random, messages = np.random.default_rng(1), []
    for number in range(700):
        user, shown = (
            number % USERS,
            [f"{name}-{random.integers(SIZE)}" for name in random.permutation(AISLES)],
        )
        chances = [0.5 if aisle(item) == AISLES[user % len(AISLES)] else 0.02 for item in shown]
        clicked = [item for item, chance in zip(shown, chances, strict=True) if random.random() < chance]
        messages += visit(f"u{user}", f"l{number}", END + number * MINUTE, shown, clicked)
    feed(settings, *messages)
    done = train(settings)
    assert (done["promoted"], done["calibrated"], done["actions_learned"]) == (True, True, True), done[
        "reason"
    ]
    assert done["rows"] > 3 * 700 * len(AISLES)
    assert done["metrics"]["Candidate"]["auc"] > 0.8
    assert done["metrics"]["Candidate"]["predicted_over_actual"] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("clicks", "start", "calibrated", "share"),
    [
        (0, END, False, 1),
        (100, END, False, 0.92),
        (500, END, True, 0.6),
        (2000, END, None, 0),
        (2000, 0, False, 1),
    ],
)
def test_actions_give_way_as_lists_gain_clicks(first_day, clicks, start, calibrated, share):
    sampler = sampler_for_training(first_day[0], END, [Day(start, 100, 10_000, clicks)])
    assert (sampler and sampler.calibrated) is calibrated
    assert (sampler.share if sampler else 0) == pytest.approx(share, abs=0.03)


def test_an_example_sees_only_earlier_actions_and_items_that_were_known(settings):
    early = [act("a", "old", END - DAY), act("b", "other", END - DAY, "click")]
    basket = [act("c", "old", END - HOUR), act("c", "other", END - HOUR), act("c", "new", END - HOUR)]
    feed(settings, *early, *basket, act("c", "old", END - SECOND, "hate"), act("c", "new", END))
    sampler = sampler_for(settings, 0, END + 1)
    found = [
        (slate.items[0], sorted(one.item_id for one in state.actions.get("view", ())), "new" in slate.items)
        for _, state, slate in logged_requests(Log(settings), settings.window, 0, None, sample=sampler)
    ]
    assert sorted(found) == [("new", ["new", "old", "other"], True), ("old", [], False), ("other", [], False)]
    assert len(list(sampler.lists(Log(settings), END + 1, (0, 1)))) == 3


def test_each_offset_undoes_its_items_chance_of_a_draw():
    pool = pl.DataFrame({"item_id": ["a", "b", "later"], "known": [0, 0, END], "weight": [0.4, 0.1, 0.5]})
    sampler, drawn, offsets = Sampler(0, 2000, [], pool), Counter(), defaultdict(float)
    for timestamp in range(1, 2001):
        slate = sampler(Action("u", "view", timestamp, "a"))
        drawn.update(slate.items[1:])
        offsets.update(zip(slate.items, slate.offsets, strict=True))
    assert {item: count / 2000 * np.exp(offsets[item]) for item, count in drawn.items()} == pytest.approx(
        {"a": 1, "b": 1}, abs=0.05
    )


def test_one_users_day_counts_only_up_to_the_caps():
    ids = [str(at) for at in range(2 * DAILY_CHOICES)]
    sampler, cap = Sampler(0, 0, [], pl.DataFrame({"item_id": ids, "known": 0, "weight": 1.0})), Cap()

    def counted(user_id, items):
        slates = (sampler(Action(user_id, "view", at, item)) for at, item in enumerate(items))
        return sum(all(cap.weights(user_id, slate)) for slate in slates)

    assert counted("repeats", ["0"] * 20) == 5
    assert counted("crawls", ids) == DAILY_CHOICES


def test_the_next_night_faces_the_serving_model_on_the_same_draws_in_any_number_of_shards(
    first_day, tmp_path, monkeypatch
):
    monkeypatch.setattr("slatewise.shards.SHARD_ROWS", 20_000)
    home = shutil.copytree(first_day[0].home, tmp_path / "home")
    done = train(replace(first_day[0], home=home, processes=1, epochs=2))
    own, rival = done["metrics"]["Candidate"], done["metrics"]["Model 1"]
    assert done["promoted"], done["reason"]
    assert (own["rows"], own["clicks"]) == (rival["rows"], rival["clicks"])
    assert own["auc"] == pytest.approx(rival["auc"], abs=0.03)
    assert done["rows"] == pytest.approx(sum(1 for _ in actions()) * (1 + NEGATIVES), rel=0.01)
