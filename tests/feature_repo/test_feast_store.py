"""The contract with Feast: it reads what is written here, on each kind of store."""

import gc
import json
import shutil
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from urllib.request import Request, urlopen

import msgspec
import numpy as np
import pandas as pd
import psycopg
import pytest
import redis
from msgspec.structs import replace

from feature_repo.materialize import materialize
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from feature_repo.views.items import VIEWS
from infra.ports import free_ports
from slatewise import clock
from slatewise.clock import DAY, HOUR, MINUTE, SECOND
from slatewise.errors import SlatewiseError, UsageError
from slatewise.events import Action, Identify, ItemRecord, UserRecord
from slatewise.settings import Settings
from tests.feature_repo.homes import START, click, item, load, shown, states, traffic
from tests.feature_repo.test_online import put, wipe
from tests.servers import wait_for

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
USER_FEATURES = [
    *("recent_lists:lists", "recent_lists:waiting", "display_contexts:clicks"),
    *("interest_vectors:vectors", "interest_vectors:model_version"),
    *("user_attributes:attributes", "user_attributes:stamps"),
    *("recent_actions:actions", "user_logins:is_account"),
]
RATES = ["item_click_rates:total_shown", "item_click_rates:total_clicks"]


def store_of(settings):
    from feature_repo.feast_store import feature_store

    return feature_store(settings)


def as_a_user_opens_it(settings):
    from feast import FeatureStore

    return FeatureStore(settings.home / "feast")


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


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return load(Settings(home=tmp_path_factory.mktemp("original") / "home"), EVENTS)


@pytest.fixture
def loaded(original, settings):
    """A home with the events, which Feast has yet to see."""
    shutil.copytree(original.home, settings.home)
    return settings


@pytest.fixture(params=["embedded", "servers"])
def home(request, settings):
    if request.param == "embedded":
        return request.getfixturevalue("loaded")
    redis_url, database_url = map(request.getfixturevalue, ["redis_url", "postgres_url"])
    return load(replace(settings, redis_url=redis_url, database_url=database_url), EVENTS)


def feast_command(home, *arguments):
    """Without PyTorch, which Feast would take seconds to load and never use."""
    script = "import gc, sys; gc.disable(); sys.modules['torch'] = None; from feast.cli.cli import cli; cli()"
    return {
        "args": [sys.executable, "-c", script, "-c", home.home / "feast", *map(str, arguments)],
        "env": home.environment() | {"TYPEGUARD_DISABLE": "1"},
    }


def feast(home, *arguments):
    done = subprocess.run(**feast_command(home, *arguments), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def item_rows(home):
    """As serving reads them."""
    online = open_online(home)
    return {name: set(map(str, online.changes(name, view.schema)[0].rows())) for name, view in VIEWS.items()}


def test_feast_reads_streamed_and_materialized_rows(home):
    materialize(home)
    rows, store = open_online(home), store_of(home)
    [row] = rows.read([USER])
    put(rows, USER, type(row)(row.state, np.ones((2, 70), np.float32), "3", is_account=row.is_account))
    user = online(store, USER_FEATURES, user_id=USER)
    newest = user["clicks"][-1]
    assert (newest["item_id"], newest["context"], newest["context_positions"]) == ("b", ["a", "c"], [1, 3])
    assert (user["lists"][0]["items"], user["waiting"][0]["impression_id"]) == (["a", "b", "c"], "lost")
    assert (user["vectors"], user["model_version"]) == (np.ones(140, "<f4").tobytes(), "3")
    assert (user["attributes"], user["stamps"]) == ({"city": "Lyon"}, {"city": [START, 0, "Lyon"]})
    assert (user["actions"]["cart"][0][:2], user["is_account"]) == ([START, "c"], True)
    assert online(store, ["user_logins:logins"], user_id="phone")["logins"] == [[START, USER]]
    assert history(store, ["user_logins:is_account"], [0, 1], user_id=USER) == [[False], [True]]
    assert online(store, ["display_contexts:clicks"], user_id="stranger")["clicks"] is None

    # A late event, with an old time, reaches the online rows; those of other items are not written.
    Ingest(home).write([shown("cy", "r3", "b", -9 * DAY), item("b", 0, available=False)])
    assert materialize(home)["item_attributes"] == 1
    for _ in range(2):
        found = online(store, store.get_feature_service("ranking"), item_id="b", user_id=USER)
        assert (found["action"], found["available"]) == (["", "click"], False)
        assert online(store, RATES, item_id="b") == {"item_id": "b", "total_shown": 3, "total_clicks": 1}
        assert (found["fields"]["kind"], found["clicks"][-1]) == ("shoe", newest)
        for field, value in ("kind", "shoe"), ("tags", "red"), ("sale", "true"):
            rate = online(store, ["attribute_click_rates:total_shown"], field=field, value=value)
            assert rate["total_shown"] == 3
        wipe(home)
        materialize(home)


def test_feast_materialize_writes_items_and_does_no_harm(home):
    """The range holds only the old state of `b`, or a future one."""
    materialize(load(home, [item("b", DAY, kind="boot"), item("b", 9000 * DAY, kind="ski")]))
    before = states(home), item_rows(home)
    open_online(home).drop_view("item_click_rates")  # which it is to write again
    if home.redis_url:
        feast(home, "materialize", "2020-01-01T00:00:00", clock.to_iso(START))
    else:
        feast(home, "materialize-incremental", "2099-01-01T00:00:00")
    assert (states(home), item_rows(home)) == before
    Ingest(home).write([shown("cy", "r3", "b")])
    materialize(home)
    assert online(store_of(home), RATES, item_id="b")["total_shown"] == 3


def test_a_value_that_no_item_has_any_more_loses_its_counts(loaded):
    materialize(loaded)
    materialize(load(loaded, [item("b", DAY, kind="boot")]))
    store, shown = store_of(loaded), ["attribute_click_rates:total_shown"]
    found = [online(store, shown, field="kind", value=value)["total_shown"] for value in ("shoe", "boot")]
    assert found == [None, 2]


def test_feast_cannot_write_a_user_or_tear_down_what_ranking_reads(loaded):
    materialize(loaded)
    store, before = store_of(loaded), (states(loaded), item_rows(loaded))
    frame = pd.DataFrame({"user_id": [USER], "clicks": ["[]"], "event_timestamp": [datetime.now(UTC)]})
    with pytest.raises(SlatewiseError, match="made from events"):
        store.write_to_online_store("display_contexts", frame)
    store.teardown()
    assert (states(loaded), item_rows(loaded)) == before
    materialize(loaded)
    assert online(as_a_user_opens_it(loaded), RATES, item_id="b")["total_shown"] == 2


def test_a_teams_own_view_is_applied_materialized_and_joined_beside_ours(loaded, tmp_path):
    materialize(loaded)
    times = [clock.to_datetime(START + offset) for offset in (0, DAY)]
    margins = pd.DataFrame({"item_id": "b", "margin": np.float32([1, 2]), "event_timestamp": times})
    margins.to_parquet(tmp_path / "margins.parquet")
    (loaded.home / "feast" / "margins.py").write_text(
        "from feast import FeatureView, FileSource\nfrom definitions import item_id\n"
        f"source = FileSource(path='{tmp_path}/margins.parquet', timestamp_field='event_timestamp')\n"
        "margins = FeatureView(name='margins', entities=[item_id], source=source)"
    )
    feast(loaded, "apply")
    store, features = store_of(loaded), ["margins:margin", RATES[0]]
    for end in times[::-1]:
        store.materialize(times[0], end, ["margins"])
    assert online(store, features, item_id="b") == {"item_id": "b", "margin": 2, "total_shown": 2}
    assert history(store, features, [MINUTE], item_id="b") == [[1, 1]]


def test_feast_serve_answers_from_a_repository_that_holds_no_secret(settings, redis_url, postgres_url):
    home = load(replace(settings, redis_url=redis_url, database_url=postgres_url), EVENTS)
    materialize(home)
    [port] = free_ports(0)
    request = {"feature_service": "ranking", "entities": {"user_id": [USER], "item_id": ["b"]}}

    def answer():
        with suppress(OSError):
            url, kind = f"http://127.0.0.1:{port}/get-online-features", {"Content-Type": "application/json"}
            return json.load(urlopen(Request(url, json.dumps(request).encode(), kind), timeout=30))

    with subprocess.Popen(**feast_command(home, "serve", "--host", "127.0.0.1", "--port", port)) as server:
        try:
            found = wait_for(answer, 120)
        finally:
            server.terminate()
    names = found["metadata"]["feature_names"]
    values = {name: result["values"][0] for name, result in zip(names, found["results"], strict=True)}
    assert values["count"] == [2, 1] and "context_positions" in str(values["clicks"])
    stored = b"".join(path.read_bytes() for path in home.home.rglob("*") if path.is_file())
    assert not [url for url in (redis_url, postgres_url) if url.encode() in stored]
    with psycopg.connect(postgres_url.replace("+psycopg", "")) as database:
        tables = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
    assert not [name for (name,) in tables if not name.startswith("slatewise")]
    with pytest.raises(UsageError, match="set SLATEWISE_REDIS_URL"):
        as_a_user_opens_it(home).list_feature_views()


@pytest.mark.parametrize("seed", range(2))
def test_a_users_history_is_what_the_earlier_events_alone_give(settings, tmp_path, seed):
    events = [event for event in traffic(seed, users=["ann"]) if not isinstance(event, ItemRecord)]
    times = [START + 20 * HOUR + MINUTE, START + 50 * HOUR]
    features = ["recent_lists:lists", "display_contexts:clicks", "user_attributes:attributes"]
    found = history(
        store_of(load(settings, events)), features, [time - START for time in times], user_id="ann"
    )
    for time, values in zip(times, found, strict=True):
        earlier = load(
            replace(settings, home=tmp_path / str(time)), [e for e in events if e.timestamp < time]
        )
        state = states(earlier)["ann"]
        expected = state.lists, state.clicks, {"city": "Lyon"}
        assert values == [msgspec.json.encode(value).decode() for value in expected]


def test_a_role_in_an_empty_folder_makes_its_repository_and_no_connection_is_left(s3_settings, tmp_path):
    def connections():
        with psycopg.connect(s3_settings.database_url.replace("+psycopg", "")) as database:
            query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            return *database.execute(query).fetchone(), len(client.client_list())

    client, counts = redis.Redis.from_url(s3_settings.redis_url), []
    for number in range(3):
        Ingest(s3_settings).write([*EVENTS * (not number), shown("cy", f"r{number}", "b", DAY)])
        materialize(s3_settings)
        gc.collect()
        counts.append(connections())
    assert all(last <= first for first, last in zip(counts[0], counts[-1], strict=True))
    replica = replace(s3_settings, home=tmp_path / "empty")
    materialize(replica)
    printed = feast(replica, "get-online-features", "-e", "item_id=b", "-f", RATES[0])
    assert json.loads(printed)["total_shown"] == [5]
    store, features = store_of(replica), [*RATES, "display_context_history:position"]
    assert store.get_feature_view("recent_lists").batch_source.path.startswith(s3_settings.storage_url)
    assert history(store, features, [MINUTE], item_id="b", user_id=USER) == [[1, 1, 2]]


def test_the_feature_service_has_a_history_also_for_strangers(loaded):
    store, when = store_of(loaded), clock.to_datetime(START + DAY)
    for user, item_id, known in (USER, "b", True), ("stranger", "z", False):
        asked = pd.DataFrame({"user_id": [user], "item_id": [item_id], "event_timestamp": [when]})
        [row] = (
            store.get_historical_features(asked, store.get_feature_service("ranking")).to_arrow().to_pylist()
        )
        assert {row[name] is not None for name in ("lists", "actions", "fields", "available")} == {known}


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
    script = "import sys, feature_repo.feast_store; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0


def test_ranking_status_and_user_do_without_feast(loaded):
    materialize(loaded)
    script = f"""if True:
        import sys
        from infra.cli import main
        statuses = [main([command, "bob", "--home={loaded.home}"]) for command in ("rank", "user")]
        main(["status", "--home={loaded.home}"])
        sys.exit(any(statuses) or "feast" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0
