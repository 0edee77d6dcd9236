"""The console: read-only pages on one home, behind the secret key."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from fastapi import Depends, FastAPI, Request, Response
from starlette.exceptions import HTTPException

from infra.web.console import events, items, models, overview, ranking, sign_in, users
from infra.web.console.home import Home
from infra.web.console.pages import page
from slatewise.errors import SlatewiseError
from slatewise.settings import Settings

HEADERS = {
    # Items' pictures are all that a page may fetch from elsewhere.
    "Content-Security-Policy": "default-src 'self'; img-src http: https: data:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",  # a page's address names a user
    "X-Content-Type-Options": "nosniff",
}


def create_app(settings: Settings) -> FastAPI:
    app = FastAPI(openapi_url=None)
    for error in HTTPException, SlatewiseError:
        app.add_exception_handler(error, _failed)
    app.state.home = Home(settings)
    app.include_router(sign_in.router)
    for pages in overview, ranking, users, items, models, events:
        app.include_router(pages.router, dependencies=[Depends(sign_in.require)])

    own, report = files(__name__) / "static", files("training.report") / "templates"
    style = (report / "report.css").read_bytes() + (own / "console.css").read_bytes()
    script = (own / "console.js").read_bytes()
    app.get("/console.css")(lambda: Response(style, media_type="text/css"))
    app.get("/console.js")(lambda: Response(script, media_type="text/javascript"))

    @app.middleware("http")
    async def add_headers(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await answer(request)
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return app


def _failed(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        error = HTTPException(503, str(error))
    response = page(request, "failure.html", error.status_code, error=error)
    response.headers.update(error.headers or {})
    return response
