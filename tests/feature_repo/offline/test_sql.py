import subprocess
import sys

import duckdb
import polars as pl
import pytest

from feature_repo.offline import sql

SORT = """
import re
from feature_repo.offline import sql

events = "SELECT range * 7919 % 1600000 AS id, range || repeat('x', 1000) AS event FROM range(1600000)"
with sql.database() as db:
    in_order = [row[0] for row in sql.rows(db, f"{events} ORDER BY id")] == list(range(1600000))
print(in_order, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
def test_more_events_than_fit_in_the_memory_limit_are_sorted_within_it(all_cores):
    in_order, peak_kilobytes = subprocess.check_output([sys.executable, "-c", SORT], text=True).split()
    assert in_order == "True" and int(peak_kilobytes) < 1_200_000  # the events are 1.6 GB


@pytest.mark.parametrize("short", [0, 100])
@pytest.mark.parametrize("values", [["a'b", '"', "\\u0041", "a\0b", "null", " 1 ", "😀", ""], [0, 65535]])
def test_values_stay_as_they_are_in_a_list_of_any_length(monkeypatch, short, values):
    monkeypatch.setattr(sql, "SHORT_LIST", short)
    with sql.database() as db:
        sql.load(db, "found", pl.DataFrame({"value": [*values, values[-1] * 2 or "A"]}))
        assert sql.column(db, f"FROM found WHERE value IN {sql.among(values)} ORDER BY 1") == sorted(values)


def test_a_statement_that_runs_out_of_memory_is_given_more():
    gathered = "SELECT len(list(range || repeat('x', 1000))) FROM range(40000)"
    with sql.database() as db:
        db.execute("SET memory_limit = '20MB'")
        with pytest.raises(duckdb.OutOfMemoryException):
            db.execute(gathered)
        assert sql.column(db, gathered) == [40000]
