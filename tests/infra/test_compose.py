"""The Compose file's roles, with its commands and environment, each in an empty folder, on local servers."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit
from urllib.request import Request, urlopen

import pytest
import yaml
from msgspec.structs import replace

from feature_repo.online import open_online
from infra.child import SLATEWISE, Child
from infra.cron import daily_from_tomorrow
from infra.jobs import Training
from infra.ports import free_ports
from infra.scheduler import attempt
from infra.status import status
from slatewise import clock
from slatewise.heartbeat import ROLES, read_heartbeats
from slatewise.kafka import Producer
from slatewise.key import api_key
from slatewise.registry import Registry
from slatewise.settings import load_settings
from streaming.simulator import Scenario, simulate
from tests.infra.test_alerts import MONITORING, RULES
from tests.servers import S3, Kafka, Redis, program, wait_for

pytestmark = pytest.mark.slow

COMPOSE = Path(__file__).parents[2] / "docker-compose.yml"
PASSWORDS = {
    "POSTGRES_PASSWORD": "secret1of3",
    "REDIS_PASSWORD": "secret2of3",
    "STORAGE_PASSWORD": "secret3of3",
}
REPLICAS = {"stream": 2, "serve": 2, "schedule": 1, "web": 1}


def compose_config(variables):
    with NamedTemporaryFile() as empty:  # in place of the checkout's own .env
        command = [program("docker-compose"), "--file", COMPOSE, "--env-file", empty.name, "config"]
        return subprocess.run(command, env={"PATH": os.environ["PATH"], **variables}, capture_output=True)


@pytest.fixture(scope="module")
def services():
    done = compose_config(PASSWORDS)
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)["services"]


def test_no_password_is_built_in():
    for name in PASSWORDS:
        assert b"set it in .env" in compose_config(PASSWORDS | {name: ""}).stderr


def test_containers_are_pinned_checked_unprivileged_and_closed(services):
    for service in services.values():
        assert "build" in service or re.search(r":\d+\.\d+", service["image"])
        assert service["user"] not in ("root", "0")
        assert service["healthcheck"]["test"] and ("volumes" in service) != ("build" in service)
    published = {name: str(service["ports"]) for name, service in services.items() if "ports" in service}
    assert published.keys() == {"serve", "web", "kafka"}
    assert all("127.0.0.1" in ports for ports in published.values())


def test_redis_is_patched_and_bounded(services):
    release = re.search(r"redis:([\d.]+)", services["redis"]["image"])[1]
    assert tuple(map(int, release.split("."))) >= (7, 4, 6)
    assert services["redis"]["command"][-2:] == ["--maxmemory", "4gb"]


@pytest.mark.parametrize(
    ("variables", "address"),
    [
        ({"KAFKA_ADDRESS": "10.0.0.0", "KAFKA_PORT": "9"}, "10.0.0.0:9"),
        ({"KAFKA_ADDRESS": "0.0.0.0"}, "127.0.0.1:9092"),
        ({"KAFKA_ADDRESS": "0.0.0.0", "KAFKA_HOST": "kafka.example"}, "kafka.example:9092"),
    ],
)
def test_kafka_advertises_an_address_that_producers_can_use(variables, address):
    *shell, script = yaml.safe_load(compose_config(PASSWORDS | variables).stdout)["services"]["kafka"][
        "command"
    ]
    script = script.replace("$$", "$").replace("/etc/kafka/docker/run", "printenv KAFKA_ADVERTISED_LISTENERS")
    assert (
        subprocess.check_output([*shell, script], text=True) == f"CLIENT://kafka:19092,OUTSIDE://{address}\n"
    )


@pytest.fixture(scope="module")
def system(services, postgres_server, tmp_path_factory):
    """Only addresses and paths differ from the containers'."""
    folder = tmp_path_factory.mktemp("compose")
    properties = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): value
        for name, value in services["kafka"]["environment"].items()
        if not name.endswith(("LISTENERS", "VOTERS", "DIRS"))
    }
    with ExitStack() as stack:
        secret = services["storage"]["environment"]["AWS_SECRET_ACCESS_KEY"]
        s3 = S3(folder / "s3", *services["storage"]["command"][1:], secret=secret)
        with ThreadPoolExecutor(1) as thread:  # SeaweedFS mostly waits
            kafka = thread.submit(stack.enter_context, Kafka(folder / "kafka", properties))
            stack.enter_context(s3)
        kafka = kafka.result()
        redis = stack.enter_context(Redis(folder / "redis", *services["redis"]["command"][2:]))
        database = urlsplit(postgres_server.new_database())
        local = {
            "kafka:19092": kafka.address,
            "redis:6379": f"127.0.0.1:{redis.port}",
            "postgres:5432/slatewise": f"127.0.0.1:{database.port}{database.path}",
            "0.0.0.0": "127.0.0.1",
            "http://storage:8333": s3.endpoint,
        }

        def start(role, name):
            own = local | dict(
                zip(("8080", "8090", "8091", "9100"), map(str, free_ports(0, 0, 0, 0)), strict=True)
            )
            own["/data"] = str(folder / name)
            variables = {
                name: re.sub("|".join(own), lambda found: own[found[0]], str(value))
                for name, value in services[role]["environment"].items()
            }
            command = [*SLATEWISE, *services[role]["command"]]
            child = Child(name, command, folder / "logs" / f"{name}.log", outside | variables)
            child.folder = folder / name
            child.folder.mkdir()
            child.start()
            stack.callback(child.stop, grace=0)
            return child, variables

        outside = {name: value for name, value in os.environ.items() if not name.startswith("SLATEWISE_")}
        outside["SLATEWISE_SCHEDULE"] = daily_from_tomorrow()  # so that this passes at three in the morning
        outside["SLATEWISE_STORE_DEADLINE_MS"] = "10000"  # and on a machine that stalls
        started = [start(role, f"{role}-{n}") for role, count in REPLICAS.items() for n in range(count)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "environ", started[0][1])
            settings = load_settings(folder / "operator")
        children = [child for child, _ in started]
        for child in children:
            child.wait_until(lambda pid=child.pid: pid in [beat.pid for beat in read_heartbeats(settings)])
        prometheus = start_prometheus(stack, folder, read_heartbeats(settings))
        yield SimpleNamespace(settings=settings, children=children, prometheus=prometheus, s3=s3)


def start_prometheus(stack, folder, beats):
    config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    for job in config["scrape_configs"]:
        [role] = job.pop("dns_sd_configs")[0]["names"]
        targets = [urlsplit(beat.facts["metrics_url"]).netloc for beat in beats if beat.role == role]
        job["static_configs"] = [{"targets": targets}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_ports(0)[0]}"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=prometheus"]
    server = Child(
        "prometheus", [*command, f"--web.listen-address={address}"], folder / "logs/prometheus.log"
    )
    server.start()
    stack.callback(server.stop, grace=0)
    server.wait_until(lambda: "ready to receive web requests" in server.output())

    def query(expression):
        with urlopen(f"http://{address}/api/v1/query?{urlencode({'query': expression})}") as response:
            values = [series["value"][1] for series in json.load(response)["data"]["result"]]
        return [float(value) for value in values if value != "NaN"]

    wait_for(lambda: query("sum(up)") == [len(beats)])
    return query


def rank_everywhere(settings, **request):
    headers = {"Authorization": f"Bearer {api_key(settings)}", "Content-Type": "application/json"}
    answers = []
    for beat in read_heartbeats(settings):
        if beat.role == "serve":
            with urlopen(Request(beat.facts["rank_url"], json.dumps(request).encode(), headers)) as response:
                answers.append(json.load(response))
    return answers


@pytest.fixture(scope="module")
def promoted(system):
    """Traffic through both workers, then a model from the scheduler's own training job."""
    messages = list(simulate(Scenario(lists=600, users=40, items=60, days=1)))
    with Producer(system.settings) as producer:
        for message in [*messages, b"not JSON"]:
            producer.send(message)
    wait_for(lambda: status(system.settings).lag == 0)
    registry = Registry(system.settings)
    job = Training(replace(system.settings, epochs=2), registry)
    priority, *job.command = job.command  # it would crawl beside the other tests
    assert priority == "nice" and attempt(job, registry, clock.now() + clock.DAY)
    [run] = registry.runs("train")
    assert run.outcome in ("promoted", "not promoted"), run.detail
    registry.promote("1")
    return sorted({message["user_id"] for message in messages if message["type"] == "click"})


def test_replicas_converge_on_the_promoted_model(system, promoted):
    settings = system.settings

    def rankings():
        answers = rank_everywhere(settings, user_id=promoted[0], k=5, explore=0)
        return [
            (answer["model_version"], [item["item_id"] for item in answer["items"]]) for answer in answers
        ]

    wait_for(lambda: [version for version, _ in rankings()] == ["1", "1"])
    wait_for(lambda: rankings()[0] == rankings()[1])
    online = open_online(settings)
    wait_for(lambda: {row.model_version for row in online.read(promoted) if row.state.clicks} == {"1"})

    newcomers = [f"newcomer-{number}" for number in range(30)]
    with Producer(settings) as producer:
        for user in newcomers:
            event = {"user_id": user, "impression_id": "first", "timestamp": clock.now()}
            producer.send(event | {"type": "impression", "items": ["a", "b"]})
            producer.send(event | {"type": "click", "item_id": "a"})
    wait_for(lambda: status(settings).lag == 0)
    assert [(row.model_version, len(row.vectors)) for row in online.read(newcomers)] == [("1", 1)] * 30
    busy = "count(sum by (instance) (slatewise_stream_events_total) > 0)"
    wait_for(lambda: system.prometheus(busy) == [2])


def test_every_query_of_the_dashboard_and_metric_of_the_alerts_has_data(system, promoted):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    waiting = {
        target["expr"].replace("$__rate_interval", "1h") for one in panels for target in one["targets"]
    }
    waiting |= {name for rule in RULES for name in re.findall(r"slatewise[_:][\w:]+", rule["expr"])}

    def answered():
        rank_everywhere(system.settings, user_id=promoted[0])
        waiting.difference_update([query for query in waiting if system.prometheus(query)])
        return not waiting

    try:
        wait_for(answered, 60)
    finally:
        assert not waiting


def test_ranking_goes_on_and_no_event_is_lost_while_the_storage_hangs(system, services, promoted):
    settings, [server] = system.settings, system.s3.child.family()
    check = services["storage"]["healthcheck"]["test"][1]
    for port, name in ("8333", "s3.port"), ("8888", "filer.port"):
        check = check.replace(f":{port}/", f":{system.s3.ports[name]}/")
    assert subprocess.run(["sh", "-c", check], capture_output=True).returncode == 0
    wait_for(lambda: [one["model_version"] for one in rank_everywhere(settings)] == ["1", "1"])

    server.suspend()
    try:
        with Producer(settings) as producer:
            event = {"user_id": "patient", "impression_id": "1", "timestamp": clock.now(), "items": ["a"]}
            producer.send(event | {"type": "impression"})
        found = status(settings)
        assert found.lag != 0 and [one for one in found.problems if one.startswith("storage: ")]
        for answer in rank_everywhere(settings, user_id=promoted[0], k=5):
            assert (answer["model_version"], len(answer["items"]), answer.get("degraded")) == ("1", 5, None)
    finally:
        server.resume()
    wait_for(lambda: status(settings).lag == 0)
    assert open_online(settings).read(["patient"])[0].state.lists


def test_health_checks_pass_secrets_stay_out_and_sigterm_is_a_clean_end(system, services, promoted):
    environment = system.settings.environment()
    for role in ROLES:
        _, command, *arguments = services[role]["healthcheck"]["test"]
        assert command == "slatewise"
        assert subprocess.run([*SLATEWISE, *arguments], env=environment, capture_output=True).returncode == 0

    def finished():
        return {run["job"] for run in status(system.settings).runs if run["outcome"] == "done"}

    wait_for(lambda: finished() == {"materialize", "reencode"})
    found = wait_for(lambda: (found := status(system.settings)).healthy and found)
    for child in system.children:
        child.family()[0].terminate()
    wait_for(lambda: not any(child.pid for child in system.children))
    assert [child.exit_status for child in system.children] == [0] * len(system.children)
    assert read_heartbeats(system.settings) == []
    shown = repr(found) + "".join(child.log.read_text() for child in system.children)
    assert not [secret for secret in (*PASSWORDS.values(), api_key(system.settings)) if secret in shown]
