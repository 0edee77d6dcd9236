"""Files that were once misread, each with its right result."""

import json

import pytest

from slatewise.errors import SlatewiseError
from slatewise.events import Click, Impression
from tests.conftest import INPUTS
from tests.feature_repo.homes import versions
from tests.streaming.files.conftest import load
from tests.streaming.importing.test_importer import clicks, counts

FAULTS = INPUTS / "faults"


@pytest.mark.parametrize(
    ("name", "advice"),
    [("items-with-spaces.csv", r"put \| between"), ("log-read-as-users.csv", "--columns item_id=product_id")],
)
def test_a_file_that_could_be_misread_stops(name, advice):
    with pytest.raises(SlatewiseError, match=advice):
        load(FAULTS / name)


def test_printed_arrays_are_lists():
    assert [one.items for one in load(FAULTS / "items-numpy.csv")] == [["a", "b", "c"], ["11", "12", "13"]]


def test_a_list_names_its_clicked_id():
    first, click, second = load(FAULTS / "list-with-clicked-id.csv")
    assert (first.items, second.items) == (["11", "12", "13"], ["11", "14"])
    assert click == Click("u1", "r1", first.timestamp, "12")


def test_prices_with_a_currency_code_are_numbers():
    assert [one.fields["price"] for one in load(FAULTS / "price-currency-code.csv")] == [12.5, 99, 7.25]


def test_json_as_python_writes_it():
    shown, click, item = load(FAULTS / "python-json.jsonl")
    assert (type(shown), shown.positions, click.revenue) == (Impression, [1, 2], 12.5)
    assert item.fields == {"category": "coats", "price": None}


@pytest.mark.slow
def test_a_correction_with_the_same_timestamp_wins(cli, settings):
    for number in 1, 2:
        cli("import", FAULTS / f"correction-{number}.csv")
    assert [json.loads(version[3])["price"] for version in versions(settings)] == [19, 45, 50, 70]
    assert cli("rank", "u", "c1", "c2", "c3", "c4")["items"] == []


@pytest.mark.slow
def test_a_click_joins_the_list_that_its_session_saw_before_the_login(cli):
    report = cli("import", FAULTS / "login-between.jsonl")
    assert counts(report) == {"impressions": 1, "clicks": 1, "identifies": 1}
    assert report["joins"]["joined"] == 1
    assert clicks(cli("user", "cy")) == [("b", 2, [("a", 1)])]
