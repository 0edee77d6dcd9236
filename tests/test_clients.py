"""The clients of docs/client.md, as written there, against both servers."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.request_time import serving
from slatewise import clock
from slatewise.client import Client
from slatewise.errors import SlatewiseError
from tests.infra.web.site import Web
from tests.servers import program

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/client.md").read_text(), re.S)


@pytest.fixture(scope="module")
def stack(trained, kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    shutil.copytree(trained.home, folder / "home")
    with Web(folder, kafka) as web, serving(web.settings) as server:
        web.variables = {
            "RANK_URL": server.facts["rank_url"],
            "EVENTS_URL": web.url,
            "SECRET_KEY": web.secret,
        }
        yield web


def run(command, folder, **variables):
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=folder, env=outside | variables, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_list_and_click(stack, user):
    events = {event["type"]: event for event in stack.stored() if event.get("user_id") == user}
    shown, click = events["impression"], events["click"]
    assert (len(shown["items"]), shown["model_version"]) == (5, "1")
    assert (click["impression_id"], click["item_id"]) == (shown["impression_id"], shown["items"][0])


def test_the_python_client_installs_alone_and_runs_the_example(stack, tmp_path):
    uv, python = [program("uv", Path(sys.executable).parent), "--system-certs"], tmp_path / "env/bin/python"
    run([*uv, "venv", "--python", sys.executable, "env"], tmp_path)
    run([*uv, "pip", "install", "-p", python, "-c", ROOT / "constraints.txt", ROOT / "client"], tmp_path)
    listing = "import importlib.metadata as m; print(*m.packages_distributions())"
    packages = set(run([python, "-c", listing], tmp_path).split()) - {"__pycache__"}
    assert packages == {"slatewise", "crc32c", "kafka", "msgspec", "urllib3"}

    run([python, "-c", blocks("python")[0]], tmp_path, **stack.variables)
    assert_list_and_click(stack, "u1")
    as_released = (
        "from slatewise.client import Client\nwith Client('', '') as c: c.log_click('direct', 1, 'a')"
    )
    to_kafka = {
        "KAFKA_BOOTSTRAP": stack.settings.kafka_bootstrap,
        "TOPIC_PREFIX": stack.settings.topic_prefix,
    }
    run([python, "-c", as_released], tmp_path, **{f"SLATEWISE_{name}": one for name, one in to_kafka.items()})
    assert "direct" in [event["user_id"] for event in stack.stored("clicks")]


def test_a_generated_typescript_client_runs_the_example(stack, tmp_path):
    program("npm")
    shutil.copy(ROOT / "docs/schemas/openapi.json", tmp_path)
    (tmp_path / "package.json").write_text("{}")
    mistakes = """
export async function mistakes() {
  // @ts-expect-error: a click needs its item
  await web.POST("/events", { body: { type: "click", ...list } });
  // @ts-expect-error: k is a number
  await ranker.POST("/predictions/slatewise", { body: { k: "5" } });
}
"""
    (tmp_path / "shelf.mts").write_text(blocks("ts")[0] + mistakes)
    npm = {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")}
    printed = run(
        ["bash", "-euc", blocks("sh")[1]],
        tmp_path,
        **stack.variables,
        **npm,
        npm_config_ignore_scripts="true",
    )
    assert "{ accepted: 2, refused: [] }" in printed
    assert_list_and_click(stack, "u2")


def test_every_kind_of_event_goes_over_http_and_a_refusal_is_reported(stack):
    with Client("http://unused", stack.secret, events_url=stack.url) as client:
        client.log_action("u3", "cart", "a", revenue=2.5, timestamp=1)
        client.identify("u3", "visitor-1", timestamp=2)
        client.log_impression("u3", "r", [{"item_id": "a", "position": 0}])
        client.log_user("u3", {"city": None})
        client.log_item("u3", available=False)
        client.log({"type": "click", "user_id": "u3", "item_id": "a", "timestamp": 3})
        with pytest.raises(
            SlatewiseError, match=r"dropped: 1 \(items.position: 0, but positions count from 1"
        ):
            client.flush()
    own = {event.pop("type"): event for event in stack.stored() if "u3" in event.values()}
    assert own == {
        "action": {"action": "cart", "user_id": "u3", "item_id": "a", "timestamp": 1, "revenue": 2.5},
        "identify": {"user_id": "u3", "anonymous_id": "visitor-1", "timestamp": 2},
        "user": {"user_id": "u3", "fields": {"city": None}},
        "item": {"item_id": "u3", "available": False},
        "click": {"user_id": "u3", "item_id": "a", "timestamp": 3},
    }


def test_a_token_lets_a_page_identify_as_that_user_alone(stack):
    token = Client("http://unused", stack.secret, events_url=stack.url).token(7)
    login = {"type": "identify", "anonymous_id": "visitor-2", "timestamp": clock.now(), "token": token}
    assert [stack.post(login | {"user_id": user}, stack.publishable).status for user in ("7", "8")] == [
        200,
        403,
    ]
