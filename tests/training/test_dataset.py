import json
import shutil
from itertools import islice

import numpy as np
import pandas as pd
import polars as pl
import pytest
from msgspec.structs import replace

from feature_repo.materialize import materialize
from feature_repo.offline.log import Log
from feature_repo.users.ingest import Ingest
from slatewise import clock
from slatewise.events import Action, Answer, Click, Impression, ItemRecord, UserRecord
from slatewise.features.examples import Collector
from slatewise.features.incoming import incoming
from slatewise.registry import Registry
from slatewise.state import UserState
from tests.trained import CUT, SCENARIO
from training import dataset
from training.backtest import Registered, predict_requests
from training.evaluate import evaluate


def test_a_position_is_no_incoming_rank_where_our_model_chose_it_or_ranks_are_hidden(settings):
    cases = {
        "engine": ({}, [1, 2]),
        "ours": ({"model_version": "1"}, [0, 0]),
        "ours, ranked": ({"model_version": "1", "ranks": [5, 3]}, [5, 3]),
        "ours, recorded": ({"model_version": "1", "ranks": [5, 3]}, [3, 1]),
        "incoming arm": ({"model_version": "incoming"}, [1, 2]),
        "another ranker": ({"model_version": "7"}, [1, 2]),
        "shuffled": ({"ordered": False}, [0, 0]),
    }
    Registry(settings).register(lambda folder: (folder / "model.json").touch(), {})
    lists = [Impression("u", name, 9, ["a", "b"], [1, 2], **how) for name, (how, _) in cases.items()]
    Log(settings).append([*lists, Answer("u", "ours, recorded", 8, ["b", "c", "a"])])

    def found(**options):
        requests = dataset.logged_requests(Log(settings), 99, None, None, **options)
        return {slate.impression_id: incoming(slate) for _, _, slate in requests}

    assert {name: one.ranks for name, one in found().items()} == {
        name: own for name, (_, own) in cases.items()
    }
    hidden = found(ordered=False)
    assert not any(rank for one in hidden.values() for rank in one.ranks + one.candidate_ranks)
    assert hidden["ours, recorded"].candidates == ["b", "c", "a"]


@pytest.mark.slow
def test_a_chunk_ends_when_its_users_histories_are_large(trained, monkeypatch):
    monkeypatch.setattr(dataset, "CHUNK_HISTORY", 5000)
    newest = dataset.requests(Log(trained), trained.window, SCENARIO.time_of(1950), None)
    sizes = [
        len(lists)
        for _, lists in predict_requests(Registered(trained, "1", 0).predictor, newest, SCENARIO.end)
    ]
    assert sum(sizes) == 50 and max(sizes) < 20


def scores(settings):
    predictor = Registered(settings, "1", 0).predictor
    chunks = predict_requests(
        predictor, dataset.logged_requests(Log(settings), settings.window, None, None), CUT
    )
    rows = pl.concat(frame for frame, _ in chunks)
    return rows.filter(pl.col("timestamp") <= CUT)["ctr"].to_numpy()


@pytest.mark.slow
def test_later_events_and_the_size_of_chunks_change_no_earlier_score(trained, tmp_path, monkeypatch):
    before = scores(trained)
    changed = replace(trained, home=shutil.copytree(trained.home, tmp_path / "home"))
    later = []
    for user, slate in Log(changed).slates(since=CUT - clock.DAY, until=CUT):
        if slate.items:
            later += [
                Impression(user, slate.impression_id + "+", CUT + 1, slate.items, slate.positions),
                Click(user, slate.impression_id + "+", CUT + 1, slate.items[0]),
                Click(user, slate.impression_id, CUT, slate.items[-1]),
                Action(user, "view", CUT, slate.items[0]),
                ItemRecord(slate.items[0], timestamp=CUT, fields={"category": None, "price": 1}),
                UserRecord(user, timestamp=CUT, fields={"segment": None}),
            ]
    Ingest(changed).write(later)
    materialize(changed, feast=False)
    monkeypatch.setattr(dataset, "CHUNK_ROWS", 5000)
    assert len(before) > 10_000
    assert scores(changed) == pytest.approx(before, abs=1e-6)


@pytest.mark.slow
def test_a_list_requested_before_the_period_sees_the_counts_of_its_request(trained, tmp_path):
    changed = replace(trained, home=shutil.copytree(trained.home, tmp_path / "home"))
    items, requested = ["i0", "i1", "i2"], CUT - 20 * clock.MINUTE
    Ingest(changed).write(
        [Answer("slow", "r", requested, items), Impression("slow", "r", CUT, items, [1, 2, 3])]
    )

    def scored(since):
        evaluate(changed, since=since, scores=tmp_path / "scores.csv")
        return pl.read_csv(tmp_path / "scores.csv").filter(impression_id="r")["score"].to_list()

    found = scored(CUT)
    assert len(found) == 3 and found == pytest.approx(scored(CUT - clock.HOUR), abs=1e-6)


@pytest.mark.slow
def test_the_trainers_inputs_equal_feasts_historical_features(trained, monkeypatch):
    from feature_repo.feast_store import feature_store

    monkeypatch.setattr("feature_repo.items.counts.HALF_LIFE", 10**18)  # the released view has no decay
    predictor, sample = Registered(trained, "1", 0).predictor, []
    for user, state, slate in islice(dataset.requests(Log(trained), trained.window, None, None), 0, None, 40):
        if state.clicks:
            collector = Collector(predictor.catalog, trained.window)
            collector.add(UserState(), slate)
            examples = collector.finish(predictor.rates)
            row = examples.rows[0]
            counts = predictor.rates.items[examples.item[row], :2].tolist()
            sample.append(
                (user, slate, state.clicks[-1], counts, examples.tokens[row], examples.numbers[row])
            )
    entities = pd.DataFrame(
        [(at, one[0], one[1].items[0], clock.to_datetime(one[1].timestamp)) for at, one in enumerate(sample)],
        columns=["at", "user_id", "item_id", "event_timestamp"],
    )
    features = [
        *(f"display_context_history:{name}" for name in ("position", "context", "context_positions")),
        *("item_attributes:fields", "item_click_rates:total_shown", "item_click_rates:total_clicks"),
    ]
    found = feature_store(trained).get_historical_features(entities, features).to_df().sort_values("at")
    assert len(found) == len(sample) > 30
    for theirs, (_, _, click, counts, tokens, numbers) in zip(found.itertuples(), sample, strict=True):
        assert (theirs.position, list(theirs.context)) == (click.position, click.context)
        assert list(theirs.context_positions) == click.context_positions
        assert np.nan_to_num([theirs.total_shown, theirs.total_clicks]).tolist() == counts
        encoded = predictor.bundle.schema.item.encode([json.loads(theirs.fields)])
        assert (encoded[0][0].tolist(), encoded[1][0].tolist()) == (tokens.tolist(), numbers.tolist())
