"""The first page: health and what to do about it, traffic, and the serving model's lift."""

from collections.abc import Iterator
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from infra.status import Status, field_lines
from infra.web.console.home import ThisHome
from infra.web.console.models import lift_of
from infra.web.console.pages import daily_chart, page
from infra.web.console.traffic import Traffic
from slatewise.events import CLICK
from slatewise.heartbeat import ROLES
from slatewise.objective import REVENUE
from streaming.importing.joins import WHY_NOT
from training.experiment import LISTS, SHOWN
from training.report.chart import Chart

POOR_JOINS = 0.8
MOST_ACTIONS = 12

# By what `status` names at the start of a problem.
_REMEDIES = {
    **{role: f"`slatewise up` starts what is not running. Its log is `logs/{role}.log`." for role in ROLES},
    "kafka": "Check that the broker is running, and the setting `kafka_bootstrap`.",
    "registry": "Check the database, and the setting `database_url`. Ranking goes on with the loaded model.",
    "storage": "Check the disk, or the setting `storage_url`. Events wait in Kafka meanwhile.",
    "online store": "Check Redis, if you use it. Users are ranked as strangers meanwhile.",
    "retention": "Keep `stream` running, or give the topics a longer retention.",
    "feeds": "Check what sends these events. Events shows the last that came.",
    "train": "The serving model stays. Run `slatewise train` once the cause is mended.",
    "materialize": "It is tried again when next due. `slatewise materialize` does so now.",
    "reencode": "It is tried again in a minute. Ranking is right meanwhile, but slower.",
}

router = APIRouter()


class Goal(NamedTuple):
    name: str
    events: int
    credited: int


@router.get("/")
def overview(request: Request, home: ThisHome) -> Response:
    counted, health = home.traffic.get(), home.health.get()
    traffic, found = counted.value, health.value
    serving = found and found.model_version  # which also shows that the registry answers
    return page(
        request,
        "overview.html",
        health=health,
        problems=[(problem, _remedy(problem)) for problem in found.problems] if found else [],
        steps=list(_next_steps(found, traffic)) if found and counted.time and not counted.error else [],
        counted=counted,
        totals={name: traffic.total(name) for name in (LISTS, SHOWN, CLICK, REVENUE)} if traffic else {},
        goals=_goals(traffic) if traffic else [],
        charts=list(_charts(traffic)) if traffic else [],
        why_not=WHY_NOT,
        lift=lift_of(home.registry.facts(serving)) if serving else {},
    )


def _remedy(problem: str) -> str:
    return _REMEDIES.get(problem.partition(":")[0].partition(" (")[0], "")


def _next_steps(health: Status, traffic: Traffic | None) -> Iterator[str]:
    """What a home that works may still lack."""
    if not traffic:
        yield "Send events from your site, or bring a log with `slatewise import FILE`."
        return
    clicks = sum(traffic.joins.values())
    if traffic.days and not clicks:
        yield "Lists arrive, but no clicks. Send each click with the `impression_id` of its list."
    elif traffic.days and traffic.joins["joined"] < POOR_JOINS * clicks:
        yield "Many clicks join no list. Send each under the `user_id` and `impression_id` of its list."
    if not health.model_version:
        yield "No model is serving yet. `slatewise train` makes one, as the schedule will."
    for role in health.roles:
        for line in field_lines(**role["fields"]) if role.get("fields") else ():
            yield f"Requests differ from the logged lists: {line.strip()}."


def _goals(traffic: Traffic) -> list[Goal]:
    goals = (Goal(name, days.total(), int(traffic.total(name))) for name, days in traffic.actions.items())
    return sorted(goals, key=lambda goal: (goal.name != CLICK, -goal.events))[:MOST_ACTIONS]


def _charts(traffic: Traffic) -> Iterator[tuple[str, Chart]]:
    busy = {*traffic.days, *(day for days in traffic.actions.values() for day in days)}
    period = range(min(busy, default=0), max(busy, default=0) + 1)
    if days := traffic.days:
        yield (
            "Lists",
            daily_chart({"displayed": {day: days[day][LISTS] if day in days else 0 for day in period}}),
        )
        rates = {day: 100 * totals[CLICK] / totals[SHOWN] for day, totals in days.items()}
        yield "Click rate", daily_chart({"% of displayed items": rates})
    if commonest := [goal.name for goal in _goals(traffic)[:2]]:
        lines = {name: {day: traffic.actions[name][day] for day in period} for name in commonest}
        yield "Clicks and actions", daily_chart(lines)
