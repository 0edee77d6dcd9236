"""One model of a shop with a search engine, views, late purchases and bait, against the shop's truth."""

import shutil
from dataclasses import replace
from functools import partial

import msgspec
import polars as pl
import pytest

from benchmarks.holdout import Holdout, import_messages
from benchmarks.scenarios import WEAK_ENGINE
from benchmarks.truth import totals, true_gain
from slatewise import clock
from slatewise.model.bundle import Bundle
from slatewise.registry import Registry
from streaming.simulator import simulate
from streaming.simulator.traffic import chunks
from streaming.simulator.world import World
from training.accuracy import measure
from training.backtest import predict_parts
from training.survey import Part
from training.verdict import judge_candidate

pytestmark = pytest.mark.slow
LEARNED, LATER = 3500, 1500
SHOP = replace(
    WEAK_ENGINE,
    lists=LEARNED + LATER,
    list_size=10,
    users=300,
    items=100,
    days=2,
    click_rate=0.25,
    quality=0.6,
    purchase_rate=0.7,
)
CUT = SHOP.time_of(LEARNED)


@pytest.fixture(scope="session")
def shop():
    log = Holdout(partial(simulate, SHOP), CUT)
    (log.settings.home / "slatewise.toml").write_text("denoise_strength = 0")
    return log


@pytest.fixture(scope="session")
def first_run(shop):
    """What `train` printed, and the data set that it had."""
    done = shop.train(seed=0)
    prepared = shop.prepared
    assert Registry(shop.settings).promote("1")
    return done, prepared


@pytest.fixture(scope="session")
def backtests(shop, first_run):
    """The JSON and the scores of the later lists, for each objective."""
    return {goal: shop.evaluate("1", "--objective", goal) for goal in ("click", "revenue")}


@pytest.fixture(scope="session")
def held_out(shop, first_run):
    network = Bundle.load(Registry(shop.settings).folder("1")).network
    return predict_parts(network, first_run[1].dataset, Part.GATE)


def test_goals_are_calibrated_although_purchases_come_late(first_run, backtests, held_out):
    world, truth = World(SHOP), []
    for numbers, lists, _ in chunks(world):
        later = [row for row, number in enumerate(numbers) if number >= LEARNED]
        truth.append(totals(world, lists.rows(later)))
    truth, (_, scores), (_, by_revenue) = pl.DataFrame(truth).sum(), *backtests.values()
    assert scores["ctr"].sum() == pytest.approx(truth["click"][0], rel=0.1)
    # A tenth of the purchases take longer than this whole log, so no model can know of them.
    assert scores["p_purchase"].sum() == pytest.approx(0.9 * truth["purchase"][0], rel=0.13)
    revenue = by_revenue["score"] * scores["ctr"] / scores["score"]
    assert revenue.sum() == pytest.approx(0.9 * truth["revenue"][0], rel=0.13)
    # Most of the newest lists' purchases had not come when the model was made, and the gate knew it.
    assert held_out["got.purchase"].sum() < 0.6 * held_out["p.purchase"].sum()
    assert first_run[0]["goals"]["purchase"]["predicted_over_actual"] == pytest.approx(1, abs=0.25)


def test_each_objective_gains_what_it_names_and_the_interval_holds_the_gain(backtests):
    gains = {goal: true_gain(SHOP, scores) for goal, (_, scores) in backtests.items()}
    assert gains["click"]["click"] > max(0.03, gains["revenue"]["click"])
    assert gains["revenue"]["revenue"] > max(0, gains["click"]["revenue"]) + 0.05
    for objective, (found, _) in backtests.items():
        assert list(found["lift"]) == ["click", "purchase", "view", "revenue"]
        assert (
            found["lift"][objective]["low"] < gains[objective][objective] < found["lift"][objective]["high"]
        )
    assert backtests["revenue"][0]["lift"]["revenue"]["verdict"] == "better"


def test_the_objective_changes_the_scores_and_no_probability(backtests):
    (_, by_click), (_, by_revenue) = backtests.values()
    assert by_click.columns[4:] == ["score", "ctr", "p_purchase", "p_view"]
    assert by_click.drop("score").equals(by_revenue.drop("score"))


def test_weights_add_up_and_an_unknown_goal_is_refused(shop, backtests, capsys):
    found, scores = shop.evaluate("1", "--objective", '{"click": 20, "revenue": -1}')
    (_, by_click), (_, by_revenue) = backtests.values()
    assert (scores["score"] - (20 * by_click["score"] - by_revenue["score"])).abs().max() < 1e-3
    assert "objective" in found["lift"]
    with pytest.raises(SystemExit, match="2"):
        shop.evaluate("1", "--objective", "like")
    assert "no goal 'like'" in capsys.readouterr().err


def test_the_gate_measured_the_registered_weights_on_lists_that_they_had_not_learned(
    shop, first_run, held_out
):
    facts = Registry(shop.settings).facts("1")
    assert facts["passed"] and facts["learned_until"] < held_out["timestamp"].min()
    measured = msgspec.structs.asdict(measure(held_out.filter("counted")))
    assert facts["metrics"] == first_run[0]["metrics"]["Candidate"] == pytest.approx(measured, abs=1e-6)


@pytest.mark.parametrize(
    ("objective", "spoiled", "passes"),
    [
        ("click", "purchase", True),
        ({"click": 1, "purchase": 20}, "purchase", False),
        ({"click": 1, "purchase": 20}, "revenue", True),
        ("revenue", "revenue", False),
    ],
)
def test_the_gate_covers_each_goal_of_the_objective(shop, first_run, held_out, objective, spoiled, passes):
    rows = held_out.with_columns(pl.col(f"p.{spoiled}").reverse())
    settings = msgspec.structs.replace(shop.settings, objective=objective)
    verdict = judge_candidate(settings, first_run[1], CUT, rows).verdict
    assert verdict.passed == passes, verdict.reasons
    assert passes or all(reason.startswith(f"`{spoiled}`: ") for reason in verdict.reasons)


def test_a_first_model_that_would_lose_clicks_is_refused_however_good_its_auc(settings, first_run, held_out):
    rows = held_out.with_columns(-pl.col("top.click"))
    [reason] = judge_candidate(settings, first_run[1], CUT, rows).verdict.reasons
    assert "less than the order shown" in reason


def test_no_later_view_purchase_or_login_changes_a_score(shop, backtests, settings, cli, tmp_path):
    shutil.copytree(shop.settings.home, settings.home, ignore=shutil.ignore_patterns("tables", "online"))
    end = SHOP.time_of(LEARNED + 300)
    import_messages(settings.home, (one for one in simulate(SHOP) if one["timestamp"] * 1000 < end))
    cli("evaluate", "--since", CUT, "--scores", tmp_path / "scores.csv")
    both = pl.read_csv(tmp_path / "scores.csv").join(backtests["click"][1], ["impression_id", "item_id"])
    assert len(both) == 300 * SHOP.list_size
    for column in "score", "p_purchase":
        assert (both[column] - both[f"{column}_right"]).abs().max() < 1e-5


def test_a_better_model_is_promoted_after_tastes_change(shop, first_run, settings, cli, monkeypatch):
    shutil.copytree(shop.settings.home, settings.home)
    monkeypatch.setenv("SLATEWISE_EPOCHS", "3")
    changed = replace(SHOP, seed=1, lists=1000, days=0.4, end=SHOP.end + 2 * clock.DAY // 5, catalog=False)
    import_messages(settings.home, simulate(changed))
    done = cli("train")
    assert done["promoted"], done["reason"]
    assert done["metrics"]["Candidate"]["log_loss"] < done["metrics"]["Model 1"]["log_loss"]
    assert Registry(settings).facts("2")["learned_until"] > SHOP.end
