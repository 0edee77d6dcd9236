"""Finding an item, and its page: its record, its figures and similar items."""

from itertools import islice

import polars as pl
from fastapi import APIRouter, Request, Response

from feature_repo.items.counting import total
from feature_repo.offline.folders import open_offline
from feature_repo.offline.queries import collect
from infra.web.console.cards import find_cards, read_cards
from infra.web.console.home import ThisHome
from infra.web.console.pages import DAYS, daily_chart, page
from infra.web.console.ranking import ask
from slatewise.clock import DAY
from slatewise.errors import SlatewiseError
from slatewise.events import CLICK, DISPLAY
from slatewise.settings import Settings

LISTED, SIMILAR, CHARTS, MAX_SEARCH = 30, 12, 3, 256
_LABELS = {DISPLAY: "Displayed", CLICK: "Clicks in lists"}

router = APIRouter()


@router.get("/items")
def items(request: Request, home: ThisHome, q: str = "") -> Response:
    """Those whose id or record holds the text, or else the busiest of the newest day."""
    settings, q = home.settings, q.strip()[:MAX_SEARCH]
    counts = _counts(settings, 1)
    if q:
        pattern = f"(?i){pl.escape_regex(q)}"
        holds = pl.col("item_id").str.contains(pattern) | pl.col("fields").str.contains(pattern)
        cards = find_cards(settings, pl.col("item_id") == q, 1) | find_cards(settings, holds, LISTED)
        counts = counts.filter(pl.col("item_id").is_in([q, *cards]))
    sums = counts.group_by("item_id").agg(shown=total(DISPLAY), clicks=total(CLICK), events=pl.sum("count"))
    busiest = collect(settings, sums.sort(-pl.col("events"), "item_id").head(LISTED + 1))
    figures = {row["item_id"]: row for row in busiest.iter_rows(named=True)}
    if q:
        cards = read_cards(settings, figures.keys() - cards.keys()) | cards
    else:
        cards = read_cards(settings, list(figures)[:LISTED]) or find_cards(settings, pl.lit(True), LISTED)
    return page(request, "items.html", q=q, cards=cards, figures=figures)


@router.get("/item")
def item(request: Request, home: ThisHome, id: str = "") -> Response:
    days, similar, problem = _by_day(home.settings, id), [], ""
    try:
        similar = [one.item_id for one in ask(home, {"similar_to": [id], "k": SIMILAR, "explore": 0}).items]
    except SlatewiseError as error:
        problem = str(error)
    cards = read_cards(home.settings, [id, *similar])
    return page(
        request,
        "item.html",
        card=cards[id],
        cards=cards,
        similar=similar,
        problem=problem,
        totals={name: sum(counts.values()) for name, counts in days.items()},
        charts=[(name, daily_chart({"each day": counts})) for name, counts in islice(days.items(), CHARTS)],
    )


def _by_day(settings: Settings, item_id: str) -> dict[str, dict[int, int]]:
    """Its displays, its clicks and then its commonest actions, each under its label. Empty if it has none."""
    own = _counts(settings, DAYS).filter(pl.col("item_id") == item_id)
    counts = collect(settings, own.group_by("action", day=pl.col("origin") // DAY).agg(pl.sum("count")))
    period = range(min(counts["day"], default=0), max(counts["day"], default=0) + 1)
    first = [pl.col("action") != action for action in _LABELS]
    days: dict[str, dict[int, int]] = {}
    for action, day, count in counts.sort(*first, -pl.sum("count").over("action"), "action").iter_rows():
        days.setdefault(_LABELS.get(action, action.capitalize()), dict.fromkeys(period, 0))[day] = count
    return days


def _counts(settings: Settings, days: int) -> pl.LazyFrame:
    """Everyone's counts on the newest days."""
    table = open_offline(settings).table("day_counts")
    newest = max((file.day for file in table.files), default=0)
    return table.scan(range(newest - days + 1, newest + 1))
