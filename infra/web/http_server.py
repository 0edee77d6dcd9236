"""uvicorn, set up alike for events and for the console."""

import uvicorn
from fastapi import FastAPI

from slatewise.settings import Settings


def http_server(settings: Settings, app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        forwarded_allow_ips=list(settings.trusted_proxies or ("127.0.0.1", "::1")),
        timeout_keep_alive=75,  # longer than a load balancer's, which would otherwise meet closed connections
        timeout_graceful_shutdown=10,
    )
    return uvicorn.Server(config)
