"""`POST /events`: the checks in order of their cost, then Kafka, then the receipt."""

import asyncio
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

import msgspec
from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from infra.web import metrics, publishable
from infra.web.limits import MemoryLimit, RateLimit, Refused, origin_pattern
from infra.web.producer import KafkaAway, Producer
from infra.web.reception import Batch, check, check_mapped, split
from slatewise import clock, events_api
from slatewise.errors import InvalidEvent
from slatewise.events_api import EventsRefusal, Receipt, RefusedEvent
from slatewise.key import PUBLISHABLE_PREFIX, Keys, bearer
from slatewise.messages import parse
from slatewise.settings import Settings
from streaming.letters import letter
from streaming.mapping import Translator, open_mappings

READ_SECONDS = 30
BYTES_PER_EVENT = 1000  # a larger event counts as several against the rate
MAX_LETTER_BYTES = 100_000
MAX_REASONS = 100


class Endpoint:
    def __init__(self, settings: Settings, keys: Keys, producer: Producer) -> None:
        self._settings, self._keys, self._producer = settings, keys, producer
        self._origins = origin_pattern(settings)
        self._mappings = open_mappings(settings.mappings, settings.first_position)
        self._rate = RateLimit(settings.publishable_rate)
        # Apart, so that browsers cannot crowd out a shop's own servers.
        self._servers_memory, self._browsers_memory = MemoryLimit(), MemoryLimit()
        self._minute, self._reported = 0, set[str]()

    async def post(self, request: Request) -> Response:
        key = bearer(request.headers.get("authorization"))
        try:
            if self._keys.is_secret(key):
                batch = await self._from_server(request)
            else:
                batch = await self._from_browser(request, key or request.query_params.get("key", ""))
        except Refused as refused:
            return _refusal(refused, [])
        reasons = [RefusedEvent(index, str(reason)) for index, reason in batch.refused.items()]
        metrics.EVENTS.labels("accepted").inc(accepted := batch.size - len(reasons))
        metrics.EVENTS.labels("refused").inc(len(reasons))
        if not accepted:
            forbidden = all(isinstance(one, publishable.Forbidden) for one in batch.refused.values())
            status = HTTPStatus.FORBIDDEN if forbidden else HTTPStatus.BAD_REQUEST
            return _refusal(Refused(status, reasons[0].reason), reasons)
        return _response(HTTPStatus.OK, Receipt(accepted, reasons))

    async def _from_server(self, request: Request) -> Batch:
        self._check_origin(request)
        mapping, valid = self._mapping(request), partial(self._valid, now=clock.now())
        size = _size(request, events_api.MAX_BATCH_BYTES)
        with self._servers_memory.holding() as hold:
            elements = _elements(await _read(request, size, hold), events_api.MAX_BATCH_EVENTS)
            batch = check_mapped(elements, mapping, valid) if mapping else check(elements, valid)
            await self._store(batch, mapping)
            letters = []
            for at, reason in batch.refused.items():
                kept = elements[at] if len(elements[at]) < MAX_LETTER_BYTES else None
                letters.append(letter("http", str(reason), kept, mapping.name if mapping else None))
            await self._producer.set_aside(letters)
        return batch

    async def _from_browser(self, request: Request, key: str) -> Batch:
        """Its dead letters hold no event: a replay would send that with the rights of the secret key."""
        address, now = request.client.host if request.client else "", clock.now()
        origin = f"http, publishable key, from {request.headers.get('origin', 'no page')[:200]}"
        try:
            if not self._keys.is_publishable(key):
                message = "Authorization: send `Bearer KEY`; `slatewise key [--publishable]` prints it"
                raise Refused(HTTPStatus.UNAUTHORIZED, message)
            self._check_origin(request)
            self._rate.check(address)
            if "mapping" in request.query_params:  # another tool's events imply logins, with no token
                raise Refused(HTTPStatus.FORBIDDEN, "mapping: it needs the secret key")
            size, skew = _size(request, events_api.MAX_PUBLISHABLE_BYTES), _skew(request, now)
            # Paid before the body comes, so that one address cannot hold the memory with stalled uploads.
            self._rate.spend(address, paid := max(1, size / BYTES_PER_EVENT))
            with self._browsers_memory.holding() as hold:
                body = await _read(request, size, hold)
                elements = _elements(body, events_api.MAX_PUBLISHABLE_EVENTS)
                self._rate.spend(address, max(len(elements), len(body) / BYTES_PER_EVENT) - paid)
                admit = partial(
                    publishable.admit, settings=self._settings, keys=self._keys, now=now, skew=skew
                )
                await self._store(batch := check(elements, admit))
        except Refused as refused:
            if key.startswith(PUBLISHABLE_PREFIX):
                await self._report(origin, [str(refused)])
            raise
        await self._report(origin, list(map(str, batch.refused.values())))
        return batch

    def _check_origin(self, request: Request) -> None:
        if (origin := request.headers.get("origin")) and not self._origins.match(origin):
            raise Refused(
                HTTPStatus.FORBIDDEN, f"Origin: {origin[:200]} is not in the setting allowed_origins"
            )

    def _mapping(self, request: Request) -> Translator | None:
        if (name := request.query_params.get("mapping")) is not None and name not in self._mappings:
            raise Refused(HTTPStatus.BAD_REQUEST, f"mapping: it is none of {', '.join(self._mappings)}")
        return None if name is None else self._mappings[name]

    def _valid(self, message: bytes, now: int) -> bytes:
        parse(message, arrival=now, first_position=self._settings.first_position)
        return message

    async def _store(self, batch: Batch, mapping: Translator | None = None) -> None:
        try:
            if batch.messages:
                await self._producer.send(batch.messages)
        except KafkaAway:  # the cause names our brokers, so it is left to `status` and the log
            if mapping:
                mapping.logins.clear()
            raise Refused(HTTPStatus.SERVICE_UNAVAILABLE, "Kafka is away: send these again", 1) from None

    async def _report(self, origin: str, reasons: list[str]) -> None:
        """Each reason once a minute, and only so many, so that strangers cannot fill the topic."""
        if self._minute != (minute := clock.now() // clock.MINUTE):
            self._minute, self._reported = minute, set()
        new = sorted(set(reasons) - self._reported)[: MAX_REASONS - len(self._reported)]
        self._reported.update(new)
        await self._producer.set_aside([letter(origin, reason, None) for reason in new])


def _size(request: Request, limit: int) -> int:
    """The most bytes that the body may turn out to have."""
    if (size := int(request.headers.get("content-length", limit))) > limit:
        raise _too_large(limit, "bytes")
    return size


async def _read(request: Request, limit: int, hold: Callable[[int], None]) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(READ_SECONDS):
            async for chunk in request.stream():
                hold(len(chunk))
                body += chunk
                if len(body) > limit:
                    raise _too_large(limit, "bytes")
    except TimeoutError, ClientDisconnect:
        raise Refused(HTTPStatus.REQUEST_TIMEOUT, f"body: not complete within {READ_SECONDS} s") from None
    return bytes(body)


def _elements(body: bytes, limit: int) -> list[bytes]:
    try:
        elements = split(body)
    except InvalidEvent as reason:
        raise Refused(HTTPStatus.BAD_REQUEST, str(reason)) from None
    if len(elements) > limit:
        raise _too_large(limit, "events")
    if not elements:
        raise Refused(HTTPStatus.BAD_REQUEST, "body: no events")
    return elements


def _skew(request: Request, now: int) -> int:
    """How far the sender's clock is behind ours."""
    try:
        return now - clock.parse_time(request.query_params.get("sent_at", now))
    except ValueError as error:
        raise Refused(HTTPStatus.BAD_REQUEST, f"sent_at: {error}") from None


def _too_large(limit: int, unit: str) -> Refused:
    return Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"body: over {limit:,} {unit}; send smaller batches")


def _refusal(refused: Refused, events: list[RefusedEvent]) -> Response:
    status = refused.status
    kind = "InvalidRequest" if status == HTTPStatus.BAD_REQUEST else status.phrase.replace(" ", "")
    response = _response(status, EventsRefusal(status.value, kind, str(refused), events))
    if refused.retry_seconds:
        response.headers["Retry-After"] = str(refused.retry_seconds)
    if status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _response(status: HTTPStatus, body: Receipt | EventsRefusal) -> Response:
    metrics.REQUESTS.labels(status.value).inc()
    return Response(msgspec.json.encode(body), status.value, media_type="application/json")
