"""The `web` role: its two ports, and its health."""

import asyncio
import logging
import socket

import uvloop

from infra.stopping import StopRequest
from infra.web import metrics
from infra.web.app import create_app
from infra.web.console_process import run_on_demand
from infra.web.http_server import http_server
from infra.web.producer import Producer
from slatewise.disk import make_home
from slatewise.events_api import EVENTS_PATH
from slatewise.garbage import freeze_heap
from slatewise.heartbeat import Heartbeat, listen_for, local_url, serve_metrics
from slatewise.key import Keys, publishable_key
from slatewise.settings import Settings

logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT."""
    StopRequest().on_signals()  # uvicorn raises the signal again once it has stopped
    make_home(settings.home)
    publishable_key(settings)  # made now, so that it works from the moment it is first printed
    with listen_for(settings, "events_port") as events, listen_for(settings, "console_port") as console:
        uvloop.run(_serve(settings, events, console))


async def _serve(settings: Settings, events: socket.socket, console: socket.socket) -> None:
    facts = {
        "events_url": local_url(settings, events.getsockname()[1], EVENTS_PATH),
        "console_url": local_url(settings, console.getsockname()[1], "/"),
        "metrics_url": serve_metrics(settings, metrics.REGISTRY),
    }
    producer = Producer(settings)
    server = http_server(settings, create_app(settings, Keys(settings), producer))
    freeze_heap()
    async with asyncio.TaskGroup() as group:
        jobs = producer.stay_connected(), run_on_demand(settings, console), _beat(settings, producer, facts)
        tasks = list(map(group.create_task, jobs))
        await producer.tried.wait()
        logger.info("events at %s, and the console at %s", facts["events_url"], facts["console_url"])
        await server.serve([events])
        for task in tasks:
            task.cancel()


async def _beat(settings: Settings, producer: Producer, facts: dict[str, str]) -> None:
    heartbeat = Heartbeat(settings, "web")
    await producer.tried.wait()
    while True:
        heartbeat.beat(producer.problem, **facts)
        await asyncio.sleep(1)
