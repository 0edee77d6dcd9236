"""Events as they arrive, and refused ones with their reasons."""

from fastapi import APIRouter, Request, Response

from feature_repo.offline.tombstones import Tombstones
from infra.web.console.home import ThisHome
from infra.web.console.pages import page
from slatewise.heartbeat import read_heartbeats

router = APIRouter()


@router.get("/events")
def events(request: Request, home: ThisHome) -> Response:
    read = home.arrivals.get()
    urls = (beat.facts.get("events_url") for beat in read_heartbeats(home.settings) if beat.running)
    arrivals = read.value
    if arrivals and arrivals.forgotten_until != Tombstones(home.settings).last_written():
        arrivals = None  # someone has been forgotten since they were read
    return page(request, "events.html", read=read, arrivals=arrivals, url=next(filter(None, urls), None))
