"""What `web` serves on its public port."""

import gzip
from functools import partial
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware

from infra.web.endpoint import Endpoint
from infra.web.limits import origin_pattern
from infra.web.producer import Producer
from slatewise import clock
from slatewise.events_api import EVENTS_PATH
from slatewise.key import Keys
from slatewise.settings import Settings


def create_app(settings: Settings, keys: Keys, producer: Producer) -> FastAPI:
    source = Path(__file__).with_name("tracker.js").read_bytes()
    tracker = source.replace(b"FIRST_POSITION = 1", b"FIRST_POSITION = %d" % settings.first_position)
    app = FastAPI(openapi_url=None)
    app.add_route(EVENTS_PATH, Endpoint(settings, keys, producer).post, ["POST"])
    app.add_route("/time", _time)
    app.add_route("/tracker.js", partial(_script, tracker, gzip.compress(tracker)))
    app.add_middleware(
        CORSMiddleware,
        allow_origin_regex=origin_pattern(settings).pattern,
        allow_methods=["GET", "POST"],
        allow_headers=["Authorization"],
        expose_headers=["Retry-After"],
        max_age=7200,
    )
    return app


async def _time(_: Request) -> Response:
    """In milliseconds, for a browser whose clock may be wrong."""
    # Any page may ask, so that one whose origin is not allowed goes on to a refusal that the console shows.
    headers = {"Cache-Control": "no-store", "Access-Control-Allow-Origin": "*"}
    return Response(str(clock.now() // 1000), 200, headers, "application/json")


async def _script(plain: bytes, gzipped: bytes, request: Request) -> Response:
    headers = {"Cache-Control": "public, max-age=3600", "Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(gzipped, 200, headers | {"Content-Encoding": "gzip"}, "text/javascript")
    return Response(plain, 200, headers, "text/javascript")
