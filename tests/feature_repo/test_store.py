"""The contract with Feast: it reads what is written here, on each kind of store."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from feature_repo.ingest import Ingest
from feature_repo.materialize import materialize
from feature_repo.online import open_online
from feature_repo.online.layout import FEATURES
from slatewise import clock
from slatewise.clock import DAY, MINUTE, SECOND
from slatewise.events import Action, Identify, UserRecord
from tests.feature_repo.homes import START, click, item, load, shown
from tests.feature_repo.test_online import put, wipe

pytestmark = pytest.mark.slow
USER = "ü/1"
EVENTS = [
    item("b", -DAY, kind="shoe", tags=["red", "red"], sale=True, price=3),
    shown(USER, "r1", "abc"),
    click(USER, "r1", "b"),
    click(USER, "r1", "a"),
    click(USER, "lost", "a"),
    Action(USER, "cart", START, "c"),
    Identify(USER, "phone", START),
    shown("bob", "r2", "b", 5 * MINUTE),
    UserRecord(USER, timestamp=START, fields={"city": "Lyon"}),
]
RATES = ["item_click_rates:total_shown", "item_click_rates:total_clicks"]


def store_of(settings):
    from feature_repo.store import feature_store

    return feature_store(settings)


def online(store, features, **entity):
    return {
        name: values[0] for name, values in store.get_online_features(features, [entity]).to_dict().items()
    }


def history(store, features, offsets, **entity):
    times = [clock.to_datetime(START + offset) for offset in offsets]
    found = store.get_historical_features(
        pd.DataFrame({**entity, "event_timestamp": times}), features
    ).to_arrow()
    return [list(row.values())[-len(features) :] for row in found.sort_by("event_timestamp").to_pylist()]


@pytest.fixture(params=["embedded", "servers"])
def home(request, settings):
    if request.param == "servers":
        redis_url, database_url = map(request.getfixturevalue, ["redis_url", "postgres_url"])
        settings = replace(settings, redis_url=redis_url, database_url=database_url)
    return load(settings, EVENTS)


def test_feast_reads_streamed_and_materialized_rows(home):
    materialize(home)
    rows, store = open_online(home), store_of(home)
    [row] = rows.read([USER])
    put(rows, USER, type(row)(row.state, np.ones((2, 70), np.float32), "3", is_account=row.is_account))
    user = online(store, [f"{view}:{name}" for view, name in FEATURES], user_id=USER)
    newest = user["clicks"][-1]
    assert (newest["item_id"], newest["context"], newest["context_positions"]) == ("b", ["a", "c"], [1, 3])
    assert (user["lists"][0]["items"], user["waiting"][0]["impression_id"]) == (["a", "b", "c"], "lost")
    assert (user["vectors"], user["model_version"]) == (np.ones(140, "<f4").tobytes(), "3")
    assert user["attributes"] == {"city": "Lyon"}
    assert (user["actions"]["cart"][0][:2], user["is_account"]) == ([START, "c"], True)
    assert online(store, ["user_logins:logins"], user_id="phone")["logins"] == [[START, USER]]
    assert online(store, ["display_contexts:clicks"], user_id="stranger")["clicks"] is None

    # A late event, with an old time, reaches the online rows; those of other items are not written.
    Ingest(home).write([shown("cy", "r3", "b", -9 * DAY), item("b", 0, available=False)])
    written = materialize(home)
    assert [written[view] for view in ("item_attributes", "item_click_rates", "attribute_click_rates")] == [
        1,
        1,
        3,
    ]
    for _ in range(2):
        found = online(store, [*RATES, "item_attributes:available", "item_attributes:fields"], item_id="b")
        assert (found["total_shown"], found["total_clicks"], found["available"]) == (3, 1, False)
        assert found["fields"]["kind"] == "shoe"
        for field, value in ("kind", "shoe"), ("tags", "red"), ("sale", "true"):
            assert (
                online(store, ["attribute_click_rates:total_shown"], field=field, value=value)["total_shown"]
                == 3
            )
        assert online(store, ["display_contexts:clicks"], user_id=USER)["clicks"][-1] == newest
        if _ == 0:
            wipe(home)
            materialize(home, everything=True)
            store = store_of(home)


def test_the_feast_command_lists_and_reads_a_home_that_holds_no_secret(home):
    materialize(home)

    def feast(*arguments):
        command = [Path(sys.executable).with_name("feast"), "-c", home.home / "feast", *arguments]
        environment = home.environment() | {"TYPEGUARD_DISABLE": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "interest_vectors" in feast("feature-views", "list")
    assert "context_positions" in feast(
        "get-online-features", "-e", f"user_id={USER}", "-f", "display_contexts:clicks"
    )
    stored = b"".join(path.read_bytes() for path in home.home.rglob("*") if path.is_file())
    assert not [url for url in (home.redis_url, home.database_url) if url and url.encode() in stored]


def test_history_has_no_look_ahead_in_a_home_that_was_moved(settings, other):
    materialize(load(settings, EVENTS, [item("b", MINUTE, kind="boot"), shown("cy", "r3", "b", 1)]))
    shutil.move(settings.home, other.home)
    materialize(other)
    assert str(settings.home) not in (other.home / "feast" / "feature_store.yaml").read_text()
    store = store_of(other)
    moments = [MINUTE - 1, MINUTE, 6 * MINUTE - 1, 6 * MINUTE]
    assert history(store, RATES, moments, item_id="b") == [[None, None], [2, 1], [2, 1], [3, 1]]
    shoe, boot = history(store, ["item_attributes:fields"], [MINUTE, MINUTE + 1], item_id="b")
    assert "shoe" in shoe[0] and "boot" in boot[0]
    context = [f"display_context_history:{name}" for name in ("item_id", "context", "context_positions")]
    assert history(store, context, [SECOND, SECOND + 1], user_id=USER) == [
        [None] * 3,
        ["b", ["a", "c"], [1, 3]],
    ]
    assert not settings.home.exists()


def test_feast_loads_without_torch():
    script = "import sys, feature_repo.store; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0
