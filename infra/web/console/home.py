"""What the pages share: the home's stores, and the results that take too long to work out for each page."""

from functools import cached_property, partial
from typing import Annotated

from fastapi import Depends, Request

from feature_repo.online import OnlineStore, open_online
from infra.status import status
from infra.web.console.arrivals import read_arrivals
from infra.web.console.experiment import report_experiment
from infra.web.console.latest import Latest, in_process
from infra.web.console.traffic import count_traffic
from slatewise.key import Keys
from slatewise.registry import Registry
from slatewise.settings import Settings

STORE_SECONDS = 2


class Home:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.keys = settings, Keys(settings)
        self.health = Latest(partial(status, settings), rest=5, keep=60)
        self.arrivals = Latest(partial(read_arrivals, settings), rest=0.5, keep=10)
        # These two read the log. They hold sums, and nothing of any one user.
        self.traffic = Latest(partial(in_process, count_traffic, settings), rest=10, busy=0.2)
        self.experiment = Latest(partial(in_process, report_experiment, settings), rest=10, busy=0.2)

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.settings)

    @cached_property
    def online(self) -> OnlineStore:
        return open_online(self.settings, STORE_SECONDS)


async def _home(request: Request) -> Home:
    home: Home = request.app.state.home
    return home


ThisHome = Annotated[Home, Depends(_home)]
