import json
import shutil

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from serving.options import resolve
from serving.scorer import Scorer
from slatewise.api import RankKeys, RankRequest
from slatewise.errors import UsageError
from slatewise.features.schema import as_labels, is_embedding
from slatewise.messages import parse
from slatewise.model.bundle import Bundle
from slatewise.names import normal_name
from slatewise.settings import Settings
from tests.conftest import INPUTS
from tests.serving.homes import ask, feed, ids, item
from tests.test_released import RELEASED

COMPOSED, DECOMPOSED = "L\u00e9on", "Le\u0301on"
SENT = {"unitPrice": 2, " Sold By": DECOMPOSED, "Ｔａｇｓ": [DECOMPOSED, 38]}
KEPT = {"unitprice": 2, "sold_by": COMPOSED, "tags": [COMPOSED, 38]}


@given(st.text())
@example("J\u030c")
def test_a_normal_name_stays_as_it_is(name):
    assert normal_name(normal_name(name)) == normal_name(name)


def test_every_event_is_respelt_but_for_its_ids():
    def event(kind, **message):
        whole = {"type": kind, "user_id": DECOMPOSED, "timestamp": 1, "fields": SENT, **message}
        return parse(json.dumps(whole).encode(), arrival=10**7)

    place = {"impression_id": "R", "surface": "Search Page"}
    shown = event("impression", items=[{"item_id": "A", "fields": SENT}], **place)
    answer = event("answer", candidates=["A"], candidate_fields=[SENT], **place)
    assert [one.fields for one in (shown, answer, event("user"), event("item", item_id="A"))] == [KEPT] * 4
    assert shown.item_fields == answer.candidate_fields == [KEPT]
    assert shown.surface == answer.surface == "search_page"
    assert (shown.user_id, shown.impression_id, shown.items) == (DECOMPOSED, "R", ["A"])


def test_requests_filters_and_tables_agree(settings, cli, tmp_path):
    (table := tmp_path / "items.csv").write_text("item_id,unitPrice\nc,5\n")
    cli("import", table, INPUTS / "faults/accents-two-forms.csv")
    feed(settings, item("d", UnitPrice=5))
    scorer = Scorer(settings, record=(answers := []).append)
    for brand in COMPOSED, DECOMPOSED, [DECOMPOSED]:
        assert sorted(ids(ask(scorer, filter={"Brand": brand}))) == ["a", "b"]
    assert sorted(ids(ask(scorer, filter={"unitPrice": {"min": 5}}))) == ["c", "d"]
    ask(scorer, user_id="u", items=[{"item_id": "a", "fields": SENT}], fields=SENT, surface="Search")
    [answer] = answers
    assert (answer.fields, answer.candidate_fields, answer.surface) == (KEPT, [KEPT], "search")


def test_settings_are_respelt(tmp_path):
    unordered = RankKeys(ordered=False)
    settings = Settings(home=tmp_path, ignore_fields=("user.E Mail",), surfaces={"Home Page": unordered})
    assert settings.ignore_fields == ("user.e_mail",)
    assert not resolve(RankRequest(surface="HOME page"), settings, None).ordered
    with pytest.raises(UsageError, match="one surface"):
        Settings(home=tmp_path, surfaces={"Home": unordered, "home": unordered})


def test_a_bundle_of_the_first_release_is_respelt(tmp_path):
    released = RELEASED / "0.1.0/home/models/1"
    description = shutil.copytree(released, tmp_path / "1") / "model.json"
    text = description.read_text()
    for word in "price", "search", "device", "segment":
        text = text.replace(f'{word}"', f'{word.title()}"')
    description.write_text(text.replace("brand-27", DECOMPOSED))
    found, expected = Bundle.load(description.parent).schema, Bundle.load(released).schema
    expected.item.fields[0].values[0] = COMPOSED
    assert found == expected


def test_lists_of_numbers_are_taken_and_short_ones_are_labels(settings, cli):
    assert cli("import", INPUTS / "faults/number-list.jsonl")["rejected"] == 0
    scorer = Scorer(settings)
    assert ids(ask(scorer, items=["a", "b"])) == ["a"]
    assert [ids(ask(scorer, filter={"sizes": size})) for size in (40, "40", 41)] == [["a"], ["a"], []]
    assert as_labels([38, 38.0, "38", 38.5]) == ["38", "38.5"]
    assert is_embedding([0.5] * 64) and is_embedding(["-1e-3"] * 64) and not is_embedding(["nan"] * 64)
