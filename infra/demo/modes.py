"""The two ways to store events and to rank: through the services, or in this process."""

import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
import urllib3
from tqdm import tqdm

from infra import launcher
from infra.demo.home import SHOP_PATH
from infra.status import status
from slatewise.api import RankRequest, RankResponse
from slatewise.errors import SlatewiseError
from slatewise.heartbeat import read_heartbeats
from slatewise.key import api_key
from slatewise.settings import Settings
from streaming.files import Row

PATIENCE_SECONDS = 180


class Embedded:
    stores, ranks = "by import", "in process"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def store(self, rows: Iterable[Row]) -> int:
        """Returns the number of rows rejected."""
        from streaming.importing.importer import import_rows

        return int(import_rows(self._settings, rows)["rejected"])

    def rank(self, request: RankRequest, version: str) -> RankResponse:
        from serving.scorer import Scorer

        return Scorer(self._settings).rank(request)

    def next_steps(self, user_id: str) -> dict[str, str]:
        return {"rank": _command(self._settings, "rank", "--", user_id)}

    def open_shop(self) -> str | None:
        return None

    def abandon(self) -> None:
        """Nothing runs."""


class Live:
    stores, ranks = "through Kafka and Faust", "by TorchServe"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        launcher.up_detached(settings)

    def store(self, rows: Iterable[Row]) -> int:
        from streaming.send import send
        from streaming.worker.lag import lag

        counts = send(self._settings, tqdm(rows, "sending", unit=" events", delay=1, disable=None))
        self._wait(lambda: lag(self._settings), 0, "the stream has stopped")
        return counts["rejected"]

    def rank(self, request: RankRequest, version: str) -> RankResponse:
        from slatewise.client import Client

        self._wait(lambda: self._server().get("model_version"), version, "TorchServe did not load the model")
        with Client(self._server()["rank_url"], api_key(self._settings), timeout=PATIENCE_SECONDS) as client:
            # On a busy machine the store can miss its deadline, and that answer would not show the click.
            answers = (
                client.rank(request.user_id, request.items, explore=request.explore) for _ in range(20)
            )
            if answer := next((answer for answer in answers if not answer.degraded), None):
                return answer
        raise SlatewiseError("the online store does not answer TorchServe")

    def next_steps(self, user_id: str) -> dict[str, str]:
        commands = {name: _command(self._settings, name) for name in ("key", "down")}
        key = f'-H "Authorization: Bearer $({commands["key"]})"'
        body = msgspec.json.encode({"user_id": user_id, "k": 5}).decode()
        rest = shlex.join(["-H", "Content-Type: application/json", "-d", body, self._server()["rank_url"]])
        return {"rank": f"curl -sS {key} {rest}"} | commands

    def open_shop(self) -> str | None:
        """Returns its address. The first request starts its process, which the user is spared."""
        url = f"{self._server('web')['console_url'].rstrip('/')}{SHOP_PATH}/"
        try:
            urllib3.request("GET", url, timeout=PATIENCE_SECONDS, retries=False)
        except urllib3.exceptions.HTTPError:
            raise SlatewiseError(
                f"the shop does not answer: see {self._settings.home}/logs/web.log"
            ) from None
        return url

    def abandon(self) -> None:
        launcher.down(self._settings.home)

    def _server(self, role: str = "serve") -> dict[str, Any]:
        return next((beat.facts for beat in read_heartbeats(self._settings) if beat.role == role), {})

    def _wait(self, read: Callable[[], Any], wanted: object, failure: str) -> None:
        """For as long as what is read keeps changing."""
        last, changed = wanted, time.monotonic()
        while (value := read()) != wanted:
            if value != last:
                last, changed = value, time.monotonic()
            elif time.monotonic() > changed + PATIENCE_SECONDS:
                problems = "; ".join(status(self._settings).problems)
                raise SlatewiseError(f"{failure}: {problems}. The logs are in {self._settings.home / 'logs'}")
            time.sleep(0.2)


def _command(settings: Settings, *arguments: str) -> str:
    """A line that works whether or not this environment is on the PATH."""
    script = str(Path(sys.executable).with_name("slatewise"))
    program = "slatewise" if shutil.which("slatewise") == script else script
    return shlex.join([program, "--home", str(settings.home), *arguments])
