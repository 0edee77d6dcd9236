"""Finding a user, and their timeline."""

from typing import Annotated

import polars as pl
from fastapi import APIRouter, Query, Request, Response

from feature_repo.offline.folders import open_offline
from feature_repo.offline.queries import collect
from feature_repo.offline.tombstones import Tombstones
from feature_repo.online import LOST
from infra.web.console.cards import read_cards
from infra.web.console.home import ThisHome
from infra.web.console.pages import page
from infra.web.console.timeline import timeline
from slatewise.records import attributes
from slatewise.settings import Settings

LISTED, PAGE, NEWEST_PARTS = 20, 20, 10

router = APIRouter()


@router.get("/users")
def users(request: Request, home: ThisHome) -> Response:
    return page(request, "users.html", users=recent_users(home.settings))


@router.get("/user")
def user(request: Request, home: ThisHome, id: str = "", start: Annotated[int, Query(ge=0)] = 0) -> Response:
    """From the online store, which has an event a moment after Kafka does."""
    [row] = home.online.read([id])
    account = row.account
    state = home.online.read([account])[0].state if account else row.state
    entries = timeline(state, home.settings.window)
    some = entries[start : start + PAGE]
    return page(
        request,
        "user.html",
        id=id,
        account=account,
        attributes=attributes(state.stamps),
        state=state,
        entries=some,
        newer=max(start - PAGE, 0) if start else None,
        older=start + PAGE if entries[start + PAGE :] else None,
        cards=read_cards(home.settings, (item for entry in some for item in entry.item_ids())),
        lost=LOST if home.online.lost() else "",
    )


def recent_users(settings: Settings) -> dict[str, int]:
    """The last few to be active, with the time. They are read for each page, so that `forget` has no copy."""
    offline, columns = open_offline(settings), ["user_id", "timestamp"]
    found = []
    for part in offline.parts("landing")[-NEWEST_PARTS:]:
        if content := offline.storage.get(part.path):  # or else it has just been committed
            landed = pl.read_parquet(content, columns=["type", *columns]).lazy()
            found.append(
                landed.filter(pl.col("type").is_in(["impression", "click", "action"])).select(columns)
            )
    for table in map(offline.table, ["impressions", "interactions"]):
        found.append(table.scan([max((file.day for file in table.files), default=0)]).select(columns))
    last = pl.concat(found).group_by("user_id").agg(pl.max("timestamp").dt.epoch("us"))
    newest = collect(settings, last.sort("timestamp", "user_id", descending=True).head(LISTED))
    tombstones = Tombstones(settings)
    return {user: time for user, time in newest.iter_rows() if not tombstones.of(user).covers(time)}
