"""What `web` serves on its public port."""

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
    app = FastAPI(openapi_url=None)
    app.add_route(EVENTS_PATH, Endpoint(settings, keys, producer).post, ["POST"])
    app.add_route("/time", _time)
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
    return Response(str(clock.now() // 1000), 200, {"Cache-Control": "no-store"}, "application/json")
