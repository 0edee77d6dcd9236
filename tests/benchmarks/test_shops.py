"""The truth that the shop benchmarks judge by, and the traffic that they make."""

from dataclasses import replace

import polars as pl
import pytest

from benchmarks import lift, rounds, small_logs
from benchmarks.runs import source_hash
from benchmarks.scenarios import STRONG_ENGINE, WEAK_ENGINE
from benchmarks.truth import best_gain, true_gain
from streaming.simulator import simulate
from streaming.simulator.traffic import chunks
from streaming.simulator.world import World

SMALL = replace(STRONG_ENGINE, lists=300, candidates=20, late=0, repeated=0, reordered=0)


def displays(messages):
    lists = [message for message in messages if message["type"] == "impression"]
    rows = pl.DataFrame(lists).select("impression_id", item_id="items").explode("item_id")
    return rows.with_columns(position=pl.int_range(1, pl.len() + 1).over("impression_id"))


def test_true_gain_runs_from_the_order_as_shown_to_the_true_chances():
    rows, world = displays(simulate(SMALL)), World(SMALL)
    assert set(true_gain(SMALL, rows.with_columns(score=0.5)).values()) == {0}
    assert true_gain(SMALL, rows.with_columns(score="position"))["click"] < -0.3
    chances = world.chances(next(chunks(world))[1].top(SMALL.list_size))[: SMALL.lists].ravel()
    best = rows.with_columns(score=pl.Series(chances) * pl.col("position") ** SMALL.position_bias)
    assert true_gain(SMALL, best.sample(fraction=1, shuffle=True, seed=0)) == pytest.approx(
        best_gain(SMALL, "click")
    )
    with pytest.raises(ValueError, match="not this scenario's"):
        true_gain(replace(SMALL, seed=1), best)


def test_served_lists_differ_from_the_engines_by_their_recorded_swaps():
    messages = list(lift.with_answers(SMALL, swaps=True))
    answers = {message["impression_id"]: message for message in messages if message["type"] == "answer"}
    engine, served = displays(simulate(SMALL)), displays(messages)
    moved = served.filter(served["item_id"] != engine["item_id"]).group_by("impression_id").agg("position")
    swaps = {key: list(answer["swapped"]) for key, answer in answers.items() if "swapped" in answer}
    assert swaps and dict(moved.iter_rows()) == swaps


def test_useless_tags_change_nothing_else():
    plain, tagged = (list(small_logs.messages(tags, seed=0)) for tags in small_logs.CASES.values())
    assert len(set(tagged[0]["fields"]["tags"])) == 300
    assert plain[small_logs.ITEMS :] == tagged[small_logs.ITEMS :]


def test_a_change_of_source_changes_the_cache(tmp_path):
    (file := tmp_path / "training" / "fit.py").parent.mkdir()
    hashes = []
    for text in "a = 1", "a = 2", "a = 1":
        file.write_text(text)
        hashes.append(source_hash(tmp_path))
    assert hashes[0] == hashes[2] != hashes[1]


@pytest.mark.slow
def test_a_nightly_round_beats_an_engine_that_orders_at_random():
    scenario = replace(
        WEAK_ENGINE, lists=840, days=3, items=60, click_rate=0.15, quality=1.5, engine_noise=100
    )
    assert rounds.run(scenario, rounds=1, daily=40)["1: Clicks"] > 0.1
