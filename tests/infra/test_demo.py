import json
import subprocess

import msgspec
import pytest

from infra.demo.home import fresh_settings
from infra.launcher import down
from infra.roster import Roster
from slatewise.errors import UsageError
from slatewise.settings import Settings
from streaming.simulator import Scenario, simulate
from tests.servers import need_kafka, program


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """A file, and the lists and clicks in it."""
    messages = list(simulate(Scenario(lists=500, users=40, items=60, days=1)))
    file = tmp_path_factory.mktemp("log") / "events.jsonl"
    file.write_bytes(b"\n".join([*map(msgspec.json.encode, messages), b"{}"]))
    keys = {(one["type"], one.get("impression_id"), one.get("item_id")) for one in messages}
    return file, *(sum(key[0] == kind for key in keys) for kind in ("impression", "click"))


def check_story(shown, log):
    _, lists, clicks = log
    assert (shown["impressions"], shown["clicks"], shown["rejected"]) == (lists, clicks, 1)
    assert (shown["backtest"]["lists"], shown["backtest"]["rows_learned_from"]) == (lists // 5, 0)
    before, after = (
        {item["item_id"]: item["score"] for item in shown[key]["items"]} for key in ("before", "after")
    )
    assert shown["context"] == [item for item in before if item != shown["clicked"]]
    assert before.keys() == after.keys()
    assert after != pytest.approx(before, abs=1e-4)
    assert shown["before"]["model_version"] == shown["after"]["model_version"] == "1"


def shell(line):
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_the_live_demo_ends_with_lines_that_work(cli, settings, log, monkeypatch):
    need_kafka()
    program("curl")
    with monkeypatch.context() as patch:
        patch.setenv("SLATEWISE_REDIS_URL", "not to be used")
        patch.setenv("SLATEWISE_KAFKA_SECURITY_PROTOCOL", "SASL_SSL")
        shown = cli("demo", log[0])
    try:
        assert not shown["embedded"]
        check_story(shown, log)
        answer = json.loads(shell(shown["commands"]["rank"]))
        assert (answer["model_version"], len(answer["items"])) == ("1", 5)
        assert shell(shown["commands"]["down"]).startswith("stopped")
        assert Roster.read(settings.home) == Roster()
    finally:
        down(settings.home)


@pytest.mark.slow
def test_without_java_the_demo_runs_embedded_but_fails_under_ci(cli, log, monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setenv("CI", "true")
    assert "need Java 17" in cli("demo", log[0], status=1)
    assert "need Java 17" in cli("up", "--detach", status=1)
    (tmp_path / "items.jsonl").write_text('{"type": "item", "item_id": "a"}')
    assert "no impression to learn from" in cli("demo", tmp_path / "items.jsonl", "--embedded", status=1)
    monkeypatch.delenv("CI")
    shown = cli("demo", log[0])
    assert shown["embedded"]
    check_story(shown, log)
    assert shell(shown["commands"]["rank"]).startswith("model 1")


@pytest.mark.slow
def test_a_wrong_file_is_refused_before_anything_starts(cli, settings, tmp_path):
    (tmp_path / "empty.jsonl").touch()
    assert "no events" in cli("demo", tmp_path / "empty.jsonl", status=1)
    assert not settings.home.exists()


def test_the_demo_empties_no_home_but_its_own(tmp_path):
    user = Settings(home=tmp_path / "mine", redis_url="theirs", first_position=0)
    user.home.mkdir()
    (user.home / "demo").write_text("my notes")
    with pytest.raises(UsageError, match="holds other data"):
        fresh_settings(user, user.home, [])
    assert (user.home / "demo").read_text() == "my notes"

    home = tmp_path / "demo"
    own = fresh_settings(user, home, [])
    assert own == Settings(home=home, schedule=own.schedule)
    (home / "old.jsonl").touch()
    with pytest.raises(UsageError, match="move your files"):
        fresh_settings(user, home, [home / "old.jsonl"])
    own = fresh_settings(user, home, [tmp_path / "log.jsonl"])
    assert own == Settings(home=home, schedule=own.schedule, first_position=0)
    assert not (home / "old.jsonl").exists()
