"""Recommendations and similar items from a log of actions, with the examples of their two pages."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from numba import njit

from feature_repo.users.ingest import Ingest
from infra.cli import main
from serving import bulk
from serving.retrieval import scan
from serving.retrieval.retriever import Retriever
from serving.retrieval.scan import BYTE, Vectors
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import InvalidRequest
from slatewise.events import ItemRecord
from slatewise.features import related
from slatewise.model.bundle import Bundle
from slatewise.registry import Registry
from tests.orders import AISLES, END, SIZE, USERS, act, actions, aisle, records
from tests.serving.homes import ask, feed, ids, item, scores

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


def series(item_id):
    return int(item_id.partition("-")[2])


@pytest.fixture(scope="module")
def scorer(first_day):
    return Scorer(first_day[0])


def test_the_pages_commands_recommend_from_a_table_of_actions_with_no_records(tmp_path, monkeypatch, capsys):
    """Its rows are clicks that name no list, the least that a log can say."""
    monkeypatch.chdir(tmp_path)
    for name, value in {"HOME": tmp_path / "home", "EPOCHS": 1, "EXPLORE_SHARE": 0}.items():
        monkeypatch.setenv(f"SLATEWISE_{name}", str(value))
    [table], [commands] = examples("first-day.md", "csv"), examples("first-day.md", "sh")
    rows = (
        f"{one['user_id']},{one['item_id']},{clock.to_iso(one['timestamp'])},click\n" for one in actions()
    )
    Path("orders.csv").write_text(table + "".join(rows))
    printed = []
    for command in commands.splitlines():
        assert main(shlex.split(command)[1:]) == 0
        printed.append(capsys.readouterr().out)
    assert "Model 1 was promoted" in printed[1]
    assert all("not click probabilities" in text for text in printed[1:])
    assert [text.count(" garden-") for text in printed[2:]] == [5, 10]


def test_a_user_is_recommended_their_own_aisle_and_told_what_the_scores_are(scorer):
    answers = [ask(scorer, user_id=f"u{user}", hide={"view": "9999d"}) for user in range(24)]
    own = [
        aisle(one) == AISLES[user % len(AISLES)] for user, answer in enumerate(answers) for one in ids(answer)
    ]
    assert len(own) == 240
    assert np.mean(own) > 0.8
    assert not answers[0].calibrated


def test_a_model_of_actions_leaves_a_search_engines_order_alone(scorer):
    asked = {"user_id": "u0", "items": ["toys-9", "garden-0"]}
    searched = ask(scorer, query="edition", **asked)
    assert (ids(searched), searched.model_version) == (asked["items"], "incoming")
    assert (
        ids(ask(scorer, **asked))[0]
        == ids(ask(scorer, query="edition", ordered=False, **asked))[0]
        == "garden-0"
    )


def test_recommend_takes_the_users_of_a_log_of_actions_in_shards(first_day, tmp_path, monkeypatch):
    shards = []
    monkeypatch.setattr(bulk, "SHARD_ROWS", 1000)
    monkeypatch.setattr(bulk, "map_shards", lambda _, work, own, title: shards.extend(own) or [work(own[0])])
    settings = replace(first_day[0], home=shutil.copytree(first_day[0].home, tmp_path / "home"))
    done = bulk.recommend(settings, tmp_path / "all.csv")
    assert len(shards) == 4
    assert done["rows"] == 10 * done["users"] == pytest.approx(10 * USERS / 4, rel=0.3)


def test_the_pages_requests_find_what_goes_with_an_item_or_a_cart(scorer):
    alone, cart = (ask(scorer, **json.loads(text)) for text in examples("similar.md", "json"))
    assert aisle(ids(alone)[0]) == "garden"
    assert all(aisle(one) == "garden" or series(one) == 3 for one in ids(alone))
    assert list(scores(alone).values()) == sorted(scores(alone).values(), reverse=True)
    assert set(map(aisle, ids(cart))) >= {"garden", "toys"}
    assert sorted(series(one) % 5 for one in ids(cart)) == [1, 2, 3, 4]
    assert not {"garden-3", "toys-1"} & {*ids(cart)}


def test_taste_and_the_objective_order_what_is_similar(scorer):
    def share(name, **request):
        return sum(
            aisle(one) == name for one in ids(ask(scorer, similar_to=["garden-0", "toys-0"], **request))
        )

    assert share("garden", user_id="u0") > share("garden") > share("garden", user_id="u2")
    asked = {"user_id": "u0", "similar_to": "garden-1", "items": ["garden-4", "garden-5"]}
    bought = [
        scores(ask(scorer, END, objective=goal, **asked))["garden-5"]
        for goal in ("purchase", "click", {"purchase": -1})
    ]
    assert 1 > bought[0] > bought[1] > bought[2] > 0


def test_given_candidates_are_ranked_by_similarity_and_k_come_back_for_any_seed(scorer):
    assert (
        ids(ask(scorer, similar_to="pets-2", items=["toys-1", "pets-2", "pets-7", "unknown"]))[0] == "pets-7"
    )
    for seed in "pets-2", "unknown":
        assert len({*ids(ask(scorer, similar_to=[seed], k=450))}) == 450
    assert ids(ask(scorer, similar_to="pets-2", filter={"seller": "nobody"})) == []
    for bad in [""], list(range(101)):
        with pytest.raises(InvalidRequest, match="similar_to"):
            ask(scorer, similar_to=bad)


def test_a_new_item_is_recommended_and_found_similar_with_no_materialization(first_day, tmp_path):
    settings = replace(first_day[0], home=shutil.copytree(first_day[0].home, tmp_path / "home"))
    scorer, now = Scorer(settings, warm=True), clock.now() - clock.MINUTE
    titles = {
        "garden-0": "Shrek the green ogre",
        "sequel": "Shrek the green ogre returns",
        "other": "Drain cleaner",
    }
    fields = {name: {"title": title, "seller": "s0"} for name, title in titles.items()}
    Ingest(settings).write([ItemRecord(name, timestamp=now, fields=own) for name, own in fields.items()])
    scorer.refresh()
    assert ids(ask(scorer, similar_to="sequel"))[0] == "garden-0"
    beside = ids(ask(scorer, similar_to="garden-0"))
    assert "sequel" in beside
    assert sum(aisle(one) == "garden" for one in beside) == 9
    assert ids(ask(scorer, user_id="u0", filter={"title": "Drain cleaner"})) == ["other"]
    others = [f"{name}-{at}" for name in AISLES for at in range(SIZE)]
    assert set(ids(ask(scorer, user_id="u0", exclude=others))) == {"sequel", "other"}


def test_the_newest_records_are_shortlisted_after_a_restart_however_their_ids_sort(
    first_day, tmp_path, monkeypatch
):
    settings = replace(first_day[0], home=shutil.copytree(first_day[0].home, tmp_path / "home"))
    edit = item("garden-0", seller="s9") | {"timestamp": END + 99}
    feed(settings, *(item(f"a{99 - at}", seller="s0") | {"timestamp": END + at} for at in range(30)), edit)
    found, sources = {}, Retriever._sources
    monkeypatch.setattr(Retriever, "_sources", lambda *given: found.update(sources(*given)) or found)
    ask(scorer := Scorer(settings), user_id="u0")
    assert scorer._snapshots.current.catalog.names(found["new"]) == [f"a{99 - at}" for at in range(20, 30)]


def test_no_request_waits_for_the_compiler_after_a_promotion(first_day, tmp_path, monkeypatch):
    kernels = []
    for module, name in (related, "faded"), (related, "_fill"), (scan, "_best"):
        kernels.append(njit(cache=True)(getattr(module, name).py_func))
        monkeypatch.setattr(module, name, kernels[-1])
    settings = replace(first_day[0], home=tmp_path / "home")
    feed(settings, *(one for one in records() if series(one["item_id"]) < 20), act("u0", "toys-1", END))
    scorer, registry = Scorer(settings, warm=True), Registry(settings)
    registry.promote(registry.register(Bundle.load(Registry(first_day[0]).folder("1")).save, {}))
    scorer.refresh()
    assert [len(kernel.signatures) for kernel in kernels] == [1, 1, 1]
    assert aisle(ids(ask(scorer, user_id="u0", similar_to="toys-2"))[0]) == "toys"
    assert [len(kernel.signatures) for kernel in kernels] == [1, 1, 1]


def test_before_any_model_records_say_what_is_similar_and_actions_what_is_popular(settings):
    scorer = Scorer(settings := replace(settings, explore_share=0), warm=True)
    assert ids(ask(scorer, similar_to="a")) == []
    films = [item("a", title="Toy Story", genre="family"), item("b", title="Alien", genre="horror")]
    films += [item("c", title="Toy Story 2", genre="family"), item("d", title="Cars", genre="family")]
    views = (
        {"type": "action", "action": "view", "user_id": f"u{at}", "item_id": one, "timestamp": END}
        for at, one in enumerate("bbbdd")
    )
    feed(settings, *films, *views)
    scorer.refresh()
    assert ids(ask(scorer, similar_to="a")) == ["c", "d", "b"]
    assert ids(ask(scorer, k=2)) == ["b", "d"]
    assert ids(ask(Scorer(replace(settings, ignore_fields=("title",))), similar_to="a")) == ["d", "c", "b"]


@given(st.integers(0, 999), st.integers(0, 40), st.integers(1, 300), st.integers(1, 50))
def test_a_scan_finds_the_greatest_products_among_the_allowed_rows(seed, width, size, count):
    random, vectors = np.random.default_rng(seed), Vectors(width, size // 2)
    vectors[np.arange(size)] = values = random.integers(-BYTE, BYTE, (size, width)) / BYTE
    tokens, weights = random.integers(5, size=(size, 2), dtype=np.uint32), random.random(5, np.float32)
    query, allowed = random.normal(size=width), random.random(size) < 0.7
    worth, found = (
        values @ query + weights[tokens].sum(1),
        vectors.best(query, allowed, count, tokens, weights),
    )
    assert allowed[found].all()
    assert len(set(found)) == len(found)
    assert np.sort(worth[found]) == pytest.approx(np.sort(worth[allowed])[-count:], abs=0.01)
