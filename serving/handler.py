"""The TorchServe handler: HTTP and the key on one side, the scorer on the other."""

import logging
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from http.client import responses
from pathlib import Path
from typing import Any

import msgspec

from serving import metrics
from serving.archive import FAILURE, archived_settings
from serving.recorder import Recorder
from serving.scorer import Scorer
from slatewise.api import PROBE_HEADER, InvalidRequest, RankRequest, RankResponse, Refusal, parse_request
from slatewise.events import Answer
from slatewise.garbage import freeze_heap
from slatewise.key import Keys, bearer

REFRESH_SECONDS = 0.5
SELL_OUT_SECONDS = 0.1
_PROBE = PROBE_HEADER.encode()

log = logging.getLogger(__name__)


class Handler:
    def initialize(self, context: Any) -> None:
        # At its own level TorchServe pipes two lines per request to the JVM, which parses them.
        logging.basicConfig(level=logging.WARNING, format="%(name)s: %(message)s", force=True)
        # While a refresh runs, a request waits this long for the interpreter after each array operation.
        sys.setswitchinterval(0.0002)
        folder = Path(context.system_properties["model_dir"])
        try:
            settings = archived_settings(folder)
            self._keys = Keys(settings)
            self._recorder, self._unrecorded = Recorder(settings), list[Answer]()
            self._scorer = Scorer(settings, warm=True, record=self._unrecorded.append)
        except Exception as error:
            (folder / FAILURE).write_text(str(error))
            raise
        self._scorer.rank(RankRequest("warm-up"), record=False)  # loads the kernels, connects to the store
        freeze_heap()
        for job in (self._scorer.refresh, REFRESH_SECONDS), (self._scorer.follow_stream, SELL_OUT_SECONDS):
            threading.Thread(target=self._follow, args=job, daemon=True).start()

    def handle(self, batch: list[dict[str, Any]], context: Any) -> list[bytes]:
        """For a TorchServe of your own. That of `serve` calls `answer`."""
        bodies = []
        for at, request in enumerate(batch):
            sent = context.get_all_request_header(at).items()
            headers = {name.lower().encode(): text.encode() for name, text in sent if isinstance(text, str)}
            status, body, account = self.answer(request.get("body"), headers)
            account()
            context.set_response_status(status, responses[status], at)
            context.set_response_content_type(at, "application/json")
            for name, text in response_headers(status).items():
                context.set_response_header(at, name, text)
            bodies.append(body)
        return bodies

    def answer(self, body: object, headers: dict[bytes, bytes]) -> tuple[int, bytes, Callable[[], None]]:
        """The status, the body, and what to call next, which the caller need not wait for."""
        started, is_probe = time.perf_counter(), _PROBE in headers
        key = bearer(headers.get(b"authorization", b"").decode(errors="replace"))
        answer = self._answer(body, key, is_probe)
        status, content = answer.code if isinstance(answer, Refusal) else 200, msgspec.json.encode(answer)
        if is_probe and status != HTTPStatus.UNAUTHORIZED:
            return status, content, lambda: None
        return status, content, partial(self._account, answer, status, time.perf_counter() - started)

    def _account(self, answer: RankResponse | Refusal, status: int, seconds: float) -> None:
        while self._unrecorded:
            self._recorder.record(self._unrecorded.pop(0))
        metrics.count_request(status, seconds)
        if isinstance(answer, RankResponse):
            metrics.count_answer(answer)

    def _answer(self, body: object, key: str, is_probe: bool) -> RankResponse | Refusal:
        if not self._keys.is_secret(key):
            return Refusal(401, "Unauthorized", "Authorization: send `Bearer KEY`; `slatewise key` prints it")
        if body is None:  # TorchServe has taken it apart as a form, which is what `curl -d` claims to send
            return Refusal(415, "InvalidRequest", "Content-Type: send application/json")
        try:
            return self._scorer.rank(parse_request(_as_sent(body)), record=not is_probe)
        except InvalidRequest as error:
            return Refusal(400, "InvalidRequest", str(error))
        except Exception:  # one that escaped would fail the other requests of the batch
            log.exception("a request failed")
            return Refusal(500, "InternalError", "ranking failed; the server's log has the cause")

    def _follow(self, refresh: Callable[[], None], seconds: float) -> None:
        reported = None
        while True:
            time.sleep(seconds)
            try:
                refresh()
                reported = None
            except Exception as error:
                metrics.STALE.inc()
                if reported != (reported := str(error)):
                    log.warning("still serving what was loaded before: %s", error)


def response_headers(status: int) -> dict[str, str]:
    return {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}


def _as_sent(body: object) -> bytes | bytearray:
    """Undo the decoding that a TorchServe does unless it is told not to."""
    if isinstance(body, bytes | bytearray):
        return body
    try:
        return body.encode() if isinstance(body, str) else msgspec.json.encode(body)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"request: not JSON ({error})") from None
