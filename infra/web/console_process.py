"""The console's own process, so that no page can stall events. It starts when someone first connects."""

import asyncio
import logging
import os
import socket
import sys
import threading
from typing import NoReturn

from fastapi import FastAPI

from infra.web.http_server import http_server
from slatewise.settings import Settings, load_settings


async def run_on_demand(settings: Settings, listener: socket.socket) -> NoReturn:
    """Hand the listening socket to the process, and again whenever that has ended."""
    loop, descriptor, called = asyncio.get_running_loop(), listener.fileno(), asyncio.Event()
    command = sys.executable, "-P", "-m", __name__, str(descriptor)
    while True:
        called.clear()
        loop.add_reader(descriptor, called.set)
        await called.wait()
        loop.remove_reader(descriptor)
        process = await asyncio.create_subprocess_exec(
            *command, stdin=asyncio.subprocess.PIPE, pass_fds=[descriptor], env=settings.environment()
        )
        logging.getLogger(__name__).warning("the console ended with status %s", await process.wait())
        await asyncio.sleep(5)


def _end_with_parent() -> None:
    """The pipe closes however the role ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _main(descriptor: int) -> None:
    from infra.demo import home, shop
    from infra.web import console

    settings, app = load_settings(), FastAPI(openapi_url=None)
    if home.is_demo(settings.home):
        app.mount(home.SHOP_PATH, shop.create_app(settings))
    app.mount("/", console.create_app(settings))
    http_server(settings, app).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _main(int(sys.argv[1]))
