"""The registered models, the reports of training runs, and the newest experiment."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from infra.experiment_report import title
from infra.web.console.home import ThisHome
from infra.web.console.pages import page
from slatewise.storage import Entry, Storage
from training.lift import Lift

RECENT_RUNS = 5

router = APIRouter()


@router.get("/models")
def models(request: Request, home: ThisHome) -> Response:
    registry = home.registry
    experiment = registry.experiment()
    return page(
        request,
        "models.html",
        models=[(model, lift_of(model.facts)) for model in reversed(registry.models())],
        roles=registry.roles(),
        reports=_reports(Storage(home.settings)),
        runs=registry.runs("train", RECENT_RUNS),
        experiment=experiment,
        experiment_title=experiment and title(experiment),
        analysed=experiment and home.experiment.get(),
    )


@router.get("/reports/{name}")
def report(name: str, home: ThisHome) -> Response:
    storage, path = Storage(home.settings), f"reports/{name}"
    if path not in _reports(storage):
        raise HTTPException(404, "There is no such report. Only those of the newest runs are kept.")
    policy = "sandbox; default-src 'none'; style-src 'unsafe-inline'"
    return HTMLResponse(storage.get(path), headers={"Content-Security-Policy": policy})


def lift_of(facts: Mapping[str, Any]) -> dict[str, Lift]:
    """By goal, where it could be estimated. The registry keeps NaN as None."""
    return {
        goal: msgspec.convert(
            {name: math.nan if value is None else value for name, value in lift.items()}, Lift
        )
        for goal, lift in facts.get("lift", {}).items()
        if lift["estimate"] is not None
    }


def _reports(storage: Storage) -> dict[str, Entry]:
    """By path, newest first."""
    return {entry.path: entry for entry in reversed(storage.list("reports")) if entry.path.endswith(".html")}
