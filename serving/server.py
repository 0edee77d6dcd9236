"""The `serve` role: run TorchServe, and report its health from real predictions."""

import http.client
import logging
import signal
import threading
import time
from contextlib import closing

import msgspec
from prometheus_client import CollectorRegistry, Gauge
from prometheus_client.multiprocess import MultiProcessCollector

from serving.archive import FAILURE
from serving.field_counts import field_counts
from serving.torchserve import STARTUP_SECONDS, torchserve
from slatewise.api import PROBE_HEADER, RANK_PATH, RankResponse
from slatewise.disk import make_home
from slatewise.errors import SlatewiseError
from slatewise.heartbeat import Heartbeat, listen_for, local_url, serve_metrics
from slatewise.key import Keys
from slatewise.settings import Settings
from slatewise.storage import Storage, StorageError

PROBE_SECONDS = 5
RECOVERY_SECONDS = 300

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT."""
    stop = threading.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: stop.set())
    make_home(settings.home)
    heartbeat = Heartbeat(settings, "serve")
    if not wait_for_storage(settings, heartbeat, stop):
        return
    keys = Keys(settings)
    with listen_for(settings, "port") as listener:
        port = listener.getsockname()[1]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    with torchserve(settings, port) as (jvm, folder):
        registry = CollectorRegistry()
        MultiProcessCollector(registry, str(folder / "metrics"))  # type: ignore[no-untyped-call]
        model = Gauge("slatewise_serving_model", "1 for the serving version.", ["version"], registry=registry)
        facts = {
            "rank_url": local_url(settings, port, RANK_PATH),
            "metrics_url": serve_metrics(settings, registry),
        }
        ready = False
        deadline = time.monotonic() + STARTUP_SECONDS
        while not stop.wait(1 if ready else 0.1):
            if jvm.poll() is not None:
                raise SlatewiseError(f"TorchServe ended with status {jvm.returncode}; its log is above")
            try:
                answer = _probe(host, port, keys.secret[-1])
            except (OSError, http.client.HTTPException, SlatewiseError) as error:
                reason = "".join(file.read_text() for file in folder.glob(f"models/*/{FAILURE}"))
                if ready:
                    heartbeat.beat(f"predictions fail: {error}", **facts)
                # TorchServe stays up when it has given up on its workers. Ending lets a supervisor act.
                if (reason and not ready) or time.monotonic() > deadline:
                    raise SlatewiseError(f"TorchServe makes no predictions: {reason or error}") from None
                continue
            if not ready:
                log.info("ranking at %s", facts["rank_url"])
            ready, deadline = True, time.monotonic() + RECOVERY_SECONDS
            model.clear()
            model.labels(answer.model_version or "").set(1)
            fields = field_counts(registry.collect(), answer.model_version)
            heartbeat.beat(None, model_version=answer.model_version, fields=fields, **facts)


def wait_for_storage(settings: Settings, heartbeat: Heartbeat, stop: threading.Event) -> bool:
    """The models and counts are there. Returns False if asked to stop first."""
    reported = None
    while not stop.is_set():
        try:
            Storage(settings, PROBE_SECONDS).list("models")
            return True
        except StorageError as error:
            heartbeat.beat(f"waiting to start: {error}")
            if not reported:
                log.error("%s. Ranking starts as soon as it answers", reported := error)
        stop.wait(1)
    return False


def _probe(host: str, port: int, key: str) -> RankResponse:
    """TorchServe's own `/ping` stays healthy for minutes after its workers have died."""
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json", PROBE_HEADER: "1"}
    with closing(http.client.HTTPConnection(host, port, timeout=PROBE_SECONDS)) as connection:
        connection.request("POST", RANK_PATH, b'{"items": ["probe"]}', headers)
        response = connection.getresponse()
        if response.status != 200:
            raise SlatewiseError(f"HTTP {response.status}")
        return msgspec.json.decode(response.read(), type=RankResponse)
