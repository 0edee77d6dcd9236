"""The demo's shop: one page with the tracker, and the shelf that it asks for."""

from html import escape
from pathlib import Path
from string import Template
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query
from fastapi.responses import HTMLResponse

from feature_repo.online import open_online
from infra.web.console.cards import read_cards
from infra.web.publishable import VISITOR_PREFIX
from slatewise.client import Client
from slatewise.errors import SlatewiseError
from slatewise.heartbeat import read_heartbeats
from slatewise.key import api_key, publishable_key
from slatewise.settings import Settings

SHELF_SIZE = 8


def create_app(settings: Settings) -> FastAPI:
    app, online = FastAPI(openapi_url=None), open_online(settings)

    def address(name: str) -> str:
        for beat in read_heartbeats(settings):
            if beat.running and name in beat.facts:
                return str(beat.facts[name])
        raise HTTPException(503, f"there is no {name}: see `slatewise status`")

    @app.get("/")
    def page() -> HTMLResponse:
        template = Template(Path(__file__).with_name("shop.html").read_text())
        tracker = address("events_url").removesuffix("events") + "tracker.js"
        return HTMLResponse(template.safe_substitute(TRACKER=escape(tracker), KEY=publishable_key(settings)))

    # It takes no key, so it ranks only for the ids that the tracker makes.
    @app.get("/shelf")
    def shelf(visitor: Annotated[str, Query(pattern=f"^{VISITOR_PREFIX}")]) -> dict[str, Any]:
        try:
            clicks = online.read_owner(visitor).state.clicks  # first, so the ranking has them
            with Client(address("rank_url"), api_key(settings)) as client:
                ranking = client.rank(visitor, k=SHELF_SIZE, explore=0, hide={"click": "10m"})
        except SlatewiseError as error:
            raise HTTPException(503, str(error)) from None
        cards = read_cards(settings, [item.item_id for item in ranking.items])
        return {
            "impression_id": ranking.impression_id,
            "model_version": ranking.model_version,
            "clicked_lists": [click.impression_id for click in clicks],
            "products": [cards[item.item_id]._asdict() | {"score": item.score} for item in ranking.items],
        }

    return app
