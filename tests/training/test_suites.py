"""Our suites as they are stored, and a team's own beside them."""

import json

import pytest

from feature_repo.items.counts import bad_days
from slatewise.clock import DAY, HOUR
from slatewise.errors import SlatewiseError
from slatewise.storage import Storage
from tests.serving.homes import feed, item, visit
from tests.training.test_validation import MONDAY, night
from training.report import RunReport, render
from training.validation import results

pytestmark = pytest.mark.slow


def add_suite(settings, table, *expectations):
    suite = json.dumps({"name": "shop", "expectations": expectations})
    Storage(settings).put(f"validation/suites/{table}/shop.json", suite.encode())


def between(column, severity="critical", **bounds):
    kwargs = {"column": column, **bounds}
    return {"type": "expect_column_values_to_be_between", "kwargs": kwargs, "severity": severity}


def test_our_suite_is_stored_with_its_bounds_and_its_results_are_linked(settings, monkeypatch):
    import great_expectations as gx

    monkeypatch.setattr(results, "KEPT", 2)
    storage, [*_, found] = Storage(settings), [night(settings, changed={9: {"rate": 0}}) for _ in range(3)]
    suite = gx.ExpectationSuite(**json.loads(storage.get("validation/suites/days/slatewise.json")))
    [rate] = [one for one in suite.expectations if one.column == "clicks_ratio"]
    assert (rate.min_value, rate.max_value) == (0.5, 2)
    kept = json.loads(storage.get(found.results_path))
    assert [one["column"] for one in kept["results"] if not one["success"]] == ["clicks_ratio"]
    assert [day["clicks"] for day in kept["days"] if day["deciding"]] == [0]
    assert len(storage.list(results.FOLDER)) == 2
    assert f'href="../{found.results_path}"' in render(RunReport(0, "", found))


def test_bad_days_are_ruled_out_until_a_run_finds_them_mended(settings):
    night(settings, changed={6: {"rate": 0}, 9: {"rate": 0}})
    assert bad_days(settings) == [(MONDAY + n * DAY, MONDAY + (n + 1) * DAY) for n in (6, 9)]
    night(settings)
    assert bad_days(settings) == []


def test_a_teams_suite_stops_the_run_unless_it_only_warns_and_no_result_names_a_user(settings):
    lists = [one for n in range(4) for one in visit(f"ann{n}", "r", MONDAY + 9 * DAY + HOUR, ["a", "b"], "a")]
    feed(settings, *lists, item("a", price=5), item("b", price=-1))
    assert all(result.success for result in night(settings).results)
    add_suite(settings, "items", between("fields.price", min_value=0))
    add_suite(settings, "days", between("lists", "warning", min_value=500))
    ids = {"column": "user_id", "value_set": ["ann0"]}
    kinds = "expect_column_values_to_be_in_set", "expect_column_distinct_values_to_be_in_set"
    add_suite(settings, "impressions", *({"type": kind, "kwargs": ids, "severity": "info"} for kind in kinds))
    found = night(settings, accept=True)
    assert found.failures == [
        "items/shop.json: not met: expect_column_values_to_be_between(fields.price) (1 of 2 rows unexpected)"
    ]
    assert [one.unexpected_rows for one in found.results if not one.success] == [10, 3, 3, 1]
    assert not found.acceptable
    kept = Storage(settings).get(found.results_path).decode() + render(RunReport(0, "", found))
    assert not any(f"ann{n}" in kept for n in range(4))


@pytest.mark.parametrize(
    ("table", "expectation", "reason"),
    [
        ("days", {"type": "expect_miracles", "kwargs": {}}, "expect_miracles not found"),
        ("days", between("lists"), "min_value and max_value"),
        ("days", between("lits", min_value=1), '"lits" in BatchData does not exist'),
        ("days", "text", "mapping"),
        ("dais", between("lists", min_value=1), "folder of its table: days, fields"),
    ],
)
def test_a_broken_suite_is_named_with_its_fault(settings, table, expectation, reason):
    add_suite(settings, table, expectation)
    with pytest.raises(SlatewiseError, match=f"cannot run the suite .*{table}/shop.json: .*{reason}"):
        night(settings, 1)
