"""Search before any model, and what a model makes of queries, titles and vectors."""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.search import BM25, END, Shop, log, ranked
from feature_repo.users.ingest import Ingest
from serving import search
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import InvalidRequest
from slatewise.errors import SlatewiseError
from slatewise.features import encoder
from slatewise.messages import parse
from slatewise.registry import Registry
from slatewise.settings import Settings
from tests.serving.homes import ask, backtest_scores, feed, ids, item, scores, visit
from tests.slatewise.shop import SCHEMA
from training.vectors import with_vectors

PAGE = (Path(__file__).parents[2] / "docs/search.md").read_text()
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LATER = END + clock.HOUR


def test_the_pages_example_gives_what_it_says(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLATEWISE_EXPLORE_SHARE", "0")
    table, commands = (re.findall(rf"```{kind}\n(.*?)```", PAGE, re.S)[0] for kind in ("csv", "sh"))
    Path("items.csv").write_text(table)
    for line in commands.splitlines():
        found = cli(*shlex.split(line, comments=True)[1:]).get("items")
        if expected := line.partition("# ")[2]:
            assert [one["item_id"] for one in found] == expected.split(", ")


def test_a_search_ranks_only_matches_under_the_rules(settings):
    feed(
        settings,
        item("titled", title="Wool hat", seller="a", image="https://example.org/scarf.png", cost="secret"),
        item(
            "described",
            title="Beanie",
            text="Warm and soft, it is a hat of pure wool for cold days",
            seller="a",
        ),
        item("gone", False, title="Wool hat"),
        item("other", title="Straw hat that keeps the sun off on a long day at the sea", seller="b"),
        *(item(number, title="Hat", seller="a") for number in range(150)),
        *(item(f"x{number}", title="Scarf ring") for number in range(2)),
    )
    scorer = Scorer(
        replace(settings, explore_share=0, ignore_fields=("cost",)), record=(answers := []).append
    )
    assert ids(ask(scorer, query="WOOL hats", k=2, user_id="u")) == ["titled", "described"]
    assert answers[0].fields == {"query": "WOOL hats"}
    assert ids(ask(scorer, query="wool hat", k=2, limit_per={"seller": 1})) == ["titled", "other"]
    assert ids(ask(scorer, query="wool", pin={"other": 1}, exclude=["titled"])) == ["other", "described"]
    assert sorted(ids(ask(scorer, query="scarf", explore=0.5))) == ["x0", "x1"]
    assert [ids(ask(scorer, query=query)) for query in ("secret", "zebra", "?!")] == [[], [], []]
    assert ids(ask(scorer, query=" ")) == ids(ask(scorer, fields={"query": "zebra"})) == ids(ask(scorer))
    assert scores(ask(scorer, query="zebra", items=["other", "new"])) == {"other": 1, "new": 0.5}
    with pytest.raises(InvalidRequest, match=r"^query"):
        ask(scorer, query="x" * 2001)


def test_the_index_follows_the_stream_as_if_it_were_built_anew(settings, monkeypatch):
    monkeypatch.setattr(search, "RECENT_SHARE", 0.3)
    random, settings = np.random.default_rng(0), replace(settings, explore_share=0)

    def record(name):
        return item(name, title=" ".join(random.choice(list("abcdefgh"), random.integers(4))))

    def found(scorer):
        return [scores(ask(scorer, query=query, k=99)).keys() for query in "abcdefgh"], [
            sorted(scorer._snapshots.current.words.match("a b c", 99).round(5))
        ]

    feed(settings, *map(record, range(20)))
    following = Scorer(settings, warm=True)
    for _ in range(6):
        records = map(record, random.integers(25, size=3).tolist())
        Ingest(settings).write([parse(msgspec.json.encode(one), arrival=clock.now()) for one in records])
        following.refresh()
        assert found(following) == found(Scorer(settings))


def trained_on(settings, messages):
    from training.pipeline import train

    feed(settings, *messages)
    done = train(settings, until=END, promote=False)
    Registry(settings).promote("1")
    return done


def assert_served_as_backtested(settings, tmp_path, **request):
    answer = ask(Scorer(settings, record=(records := []).append), LATER, **request)
    Ingest(settings).write(records)
    feed(settings, *visit(request["user_id"], answer.impression_id, LATER + 1, ids(answer), ids(answer)[:1]))
    backtest = {item: score for (_, item), score in backtest_scores(settings, LATER, tmp_path).items()}
    assert len(backtest) > 1 and backtest == pytest.approx(scores(answer), abs=1e-5)


@pytest.mark.slow
def test_queries_that_never_recur_are_learned_and_served_as_backtested(tmp_path):
    settings, shop = (
        Settings(home=tmp_path / "home", explore_share=0, denoise_strength=0, epochs=4),
        Shop(0, 400, 50),
    )
    engine = BM25(shop.records, 1.2, 0.75, 1)
    done = trained_on(settings, log(shop, engine, 1500))
    assert {"title", "description", "request.query"} <= set(done["fields_used"])
    scorer, searches = Scorer(settings), [shop.search() for _ in range(50)]

    def shuffled(search):
        return np.random.default_rng(0).permutation(engine(search))

    def unordered(search):
        request = {"items": shuffled(search).tolist(), "query": search.query, "ordered": False}
        return np.array(ids(ask(scorer, LATER, **request)), int)

    usual = shop.clicks(searches, engine)
    assert shop.clicks(searches, shuffled) < 0.6 * usual < 0.9 * usual < shop.clicks(searches, unordered)
    assert shop.clicks(searches, lambda search: ranked(scorer, None, search)) > usual
    [best] = ask(scorer, LATER, query=searches[0].query, k=1, explain=True).items
    assert "request.query" in [factor.name for factor in best.factors]
    assert_served_as_backtested(settings, tmp_path, user_id=3, query=searches[1].query)


def fans(lists=900):
    """Each user clicks the films of one series, and those with posters of one style."""
    random = np.random.default_rng(0)
    series = ["Shrek", "Rocky", "Alien", "Rambo", "Bambi", "Tarzan"]
    styles = random.normal(size=(5, 100))
    films = [(int(random.integers(6)), int(random.integers(5))) for _ in range(150)]
    for number, (name, style) in enumerate(films):
        poster = (styles[style] + random.normal(size=100)).round(2).tolist()
        yield item(number, title=f"{series[name]} {number}", poster=poster) | {
            "timestamp": END - 2 * clock.DAY
        }
    for number in range(lists):
        user, shown = number % 60, random.permutation(150)[:8].tolist()
        chances = [
            0.02 + 0.45 * (films[one][0] == user % 6) + 0.45 * (films[one][1] == user % 5) for one in shown
        ]
        clicked = [one for one, chance in zip(shown, chances, strict=True) if random.random() < chance]
        yield from visit(user, number, END - clock.DAY + number * clock.MINUTE, shown, clicked)
    for name, fields in {
        "sequel": {"title": "Shrek Forever"},
        "cleaner": {"title": "Industrial drain cleaner"},
        "alike": {"poster": styles[0].tolist()},
        "unlike": {"poster": styles[1].tolist()},
    }.items():
        yield item(name, **fields) | {"timestamp": END + 1}


@pytest.mark.slow
def test_a_new_item_is_judged_by_its_title_or_its_vector(tmp_path):
    settings = Settings(home=tmp_path / "home", explore_share=0, denoise_strength=0)
    trained_on(settings, fans())
    request = {"items": ["sequel", "cleaner", "alike", "unlike"], "ordered": False}
    fan, other = (scores(ask(Scorer(settings), LATER, user_id=user, **request)) for user in (0, 1))
    assert fan["sequel"] > 1.5 * fan["cleaner"] and fan["sequel"] > 1.5 * other["sequel"]
    assert fan["alike"] > 1.5 * fan["unlike"] and other["unlike"] > 1.5 * other["alike"]
    assert_served_as_backtested(settings, tmp_path, user_id=0, **request)


GOODS = "Leather sofa", "Running shoes", "Espresso machine", "Mountain bike", "Wool blanket", "Garden hose"


def goods():
    titles = [f"{name} {size}" for name in GOODS for size in ("small", "large", "classic", "deluxe")]
    for number, title in enumerate(titles):
        yield item(number, title=title) | {"timestamp": END - 2 * clock.DAY}
    for number in range(200):
        shown, now = [(number + 5 * at) % 24 for at in range(4)], END - clock.DAY + number * clock.MINUTE
        listed, *clicks = visit(number % 20, number, now, shown, shown[number % 2 :][:1])
        yield from (listed | {"fields": {"query": f"{titles[shown[number % 2]]} {number}"}}, *clicks)


def test_an_encoder_with_no_text_to_read_stops_training(settings):
    with pytest.raises(SlatewiseError, match="text_encoder has no text to read"):
        with_vectors(replace(settings, text_encoder=ENCODER), SCHEMA, [])


@pytest.mark.slow
def test_an_encoder_finds_by_meaning_and_embeds_each_item_once(tmp_path, monkeypatch):
    import huggingface_hub
    from sentence_transformers import SentenceTransformer

    elsewhere = partial(huggingface_hub.cached_assets_path, assets_dir=tmp_path / "assets")
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", elsewhere)
    embedded, embed = [], SentenceTransformer.encode_document
    monkeypatch.setattr(
        SentenceTransformer,
        "encode_document",
        lambda model, texts, **more: (
            embedded.extend(texts if type(texts) is list else ()) or embed(model, texts, **more)
        ),
    )
    settings = Settings(home=tmp_path / "home", explore_share=0, denoise_strength=0, epochs=2)
    done = trained_on(replace(settings, text_encoder=ENCODER), goods())
    assert {encoder.SENTENCE, f"request.{encoder.SENTENCE}"} <= set(done["fields_used"])
    assert_served_as_backtested(settings, tmp_path, user_id=0, query="couch")
    scorer = Scorer(settings, warm=True)
    assert sorted(ids(ask(scorer, query="couch"))) == ["0", "1", "2", "3"]
    feed(settings, item("new", title="Acoustic guitar"))
    scorer.refresh()
    assert len(embedded) == len(set(embedded)) == 25
    assert ids(ask(scorer, query="musical instrument")) == ["new"]

    shutil.rmtree(tmp_path / "assets")
    monkeypatch.setattr(encoder, "_load", lambda *_: (None, (0.0,) * 16))
    with pytest.raises(SlatewiseError, match="has changed since the model was trained"):
        Scorer(settings)
