"""The one place that runs Great Expectations: our suites, and those that a team keeps in the storage."""

import json
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types import base
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from slatewise.errors import SlatewiseError
from slatewise.storage import Storage
from training.privacy import MIN_USERS
from training.validation.results import Result
from training.validation.suites import our_suites
from training.validation.tables import TABLES

FOLDER = "validation/suites"
OURS = "slatewise.json"


class Suite(NamedTuple):
    table: str
    file: str
    text: str
    expectations: list[Any]


def store_ours(storage: Storage) -> list[Suite]:
    """What is run is what a team can read."""
    suites = []
    for table, suite in our_suites().items():
        path, text = f"{FOLDER}/{table}/{OURS}", json.dumps(suite.to_json_dict(), indent=2).encode()
        if storage.get(path) != text:
            storage.put(path, text)
        suites.append(_parse(storage, path, text))
    return suites


def load_theirs(storage: Storage) -> list[Suite]:
    paths = [entry.path for entry in storage.list(FOLDER) if entry.path.endswith(".json")]
    return [
        _parse(storage, path, storage.get(path) or b"") for path in paths if not path.endswith(f"/{OURS}")
    ]


def run(
    storage: Storage, suite: Suite, frame: pd.DataFrame, accounts: Mapping[str, str]
) -> Iterator[tuple[Result, list[int]]]:
    """Each expectation's result, with the rows that failed it."""
    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    source = gx.get_context(config, mode="ephemeral").data_sources.add_pandas("log")
    batch = source.add_dataframe_asset(suite.table).add_batch_definition_whole_dataframe("window")
    numbered = [one.copy(update={"meta": {"at": at}}) for at, one in enumerate(suite.expectations)]
    results: Any = batch.get_batch({"dataframe": frame}).validate(
        gx.ExpectationSuite("nightly", numbered), result_format="COMPLETE"
    )
    for found in sorted(results.results, key=lambda found: found.expectation_config.meta["at"]):
        own, figures = found.expectation_config, found.result
        for info in found.exception_info, *found.exception_info.values():
            if hasattr(info, "get") and info.get("raised_exception"):
                reason = f"{own.type}: {info.get('exception_message')}"
                raise _broken(storage, f"{FOLDER}/{suite.table}/{suite.file}", reason)
        column = own.kwargs.get("column", "")
        result = Result(
            suite.table,
            suite.file,
            own.type,
            column,
            own.description or "",
            own.severity.value,
            bool(found.success),
            figures.get("element_count", len(frame)),
            figures.get("unexpected_count"),
            _impersonal(figures.get("observed_value"), frame, column, accounts),
        )
        yield result, figures.get("unexpected_index_list") or []


def _impersonal(observed: Any, frame: pd.DataFrame, column: str, accounts: Mapping[str, str]) -> float | None:
    """A column's greatest value is one user's, and its mean may be."""
    if not isinstance(observed, Real):
        return None
    if column in frame and "user_id" in frame:
        filled = frame[frame[column].notna()]
        users = filled["user_id"].map(lambda user_id: accounts.get(user_id, user_id))
        holders = users[[isinstance(cell, Real) and cell == observed for cell in filled[column]]]
        if 0 < (holders.nunique() or users.nunique()) < MIN_USERS:
            return None
    return float(observed)


def _parse(storage: Storage, path: str, text: bytes) -> Suite:
    table, _, file = path.removeprefix(f"{FOLDER}/").partition("/")
    if table not in TABLES or not file:
        raise _broken(storage, path, f"put it in the folder of its table: {', '.join(TABLES)}")
    try:
        suite = json.loads(text)
        if not isinstance(suite, dict) or not isinstance(suite.get("expectations"), list):
            raise ValueError('it has no list of "expectations"')
        # One by one, since ExpectationSuite skips an expectation whose type is misspelt.
        expectations = [ExpectationConfiguration(**one).to_domain_obj() for one in suite["expectations"]]
    except Exception as error:  # Great Expectations and pydantic raise many kinds
        raise _broken(storage, path, str(error)) from None
    return Suite(table, file, json.dumps(suite, ensure_ascii=False), expectations)


def _broken(storage: Storage, path: str, reason: str) -> SlatewiseError:
    return SlatewiseError(f"cannot run the suite {storage.uri(path)}: {' '.join(reason.split())[:300]}")
