"""Where Kafka is, how to sign in to it, and how events are produced."""

import hashlib
import logging
import os
import ssl
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import filterfalse
from typing import Any, NamedTuple, Self

import msgspec
from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import AuthorizationError, KafkaError, TopicAlreadyExistsError, for_code
from kafka.net.compat import KafkaNetClient
from kafka.partitioner import murmur2
from kafka.producer.future import FutureRecordMetadata

from slatewise.buffer import THREAD_NAME
from slatewise.errors import SlatewiseError, UsageError
from slatewise.settings import Settings

MAX_UNSENT_BYTES = 4_000_000
TRY_SECONDS = 10  # for one try of a sink


class Topics(NamedTuple):
    impressions: str
    clicks: str
    catalog: str
    answers: str
    dead_letters: str
    mapped: dict[str, str]  # a team's own topics, each with the name of its mapping

    @property
    def inputs(self) -> set[str]:
        return {self.impressions, self.clicks, self.catalog, self.answers, *self.mapped}

    @property
    def answers_only(self) -> set[str]:
        """The topic of answers, unless it is also that of other events."""
        return {self.answers} - {self.impressions, self.clicks, self.catalog}


def topics(settings: Settings) -> Topics:
    own = [settings.topic_prefix + getattr(settings, f"{kind}_topic") for kind in Topics._fields[:-1]]
    mapped: dict[str, str] = {}
    for name, mapping in (settings.mappings or {}).items():
        for topic in mapping.topics:
            if topic in own or mapped.setdefault(topic, name) != name:
                raise UsageError(
                    f"setting mappings.{name}.topics: {topic} is one of ours, or has another mapping"
                )
    names = Topics._make([*own, mapped])
    if names.dead_letters in names.inputs:
        raise UsageError("setting dead_letters_topic: it must differ from the topics that events come on")
    return names


def bootstrap(settings: Settings) -> str:
    """The address of the user's Kafka, or else of the one that `up` started."""
    try:
        return settings.kafka_bootstrap or (settings.home / "run" / "kafka").read_text().strip()
    except FileNotFoundError:
        raise SlatewiseError("no Kafka: start one with `slatewise up`, or set kafka_bootstrap") from None


def connection(settings: Settings) -> dict[str, Any]:
    """The arguments with which kafka-python and aiokafka clients reach the broker."""
    protocol = settings.kafka_security_protocol
    arguments: dict[str, Any] = {
        "bootstrap_servers": [address.strip() for address in bootstrap(settings).split(",")],
        "security_protocol": protocol,
    }
    if protocol.endswith("SSL"):
        try:
            arguments["ssl_context"] = ssl.create_default_context(cafile=settings.kafka_ca_file)
        except OSError as error:
            raise UsageError(f"setting kafka_ca_file: {error}") from None
    if protocol.startswith("SASL"):
        if not (settings.kafka_sasl_username and settings.kafka_sasl_password):
            raise UsageError(f"{protocol} needs the settings kafka_sasl_username and kafka_sasl_password")
        arguments["sasl_mechanism"] = settings.kafka_sasl_mechanism
        arguments["sasl_plain_username"] = settings.kafka_sasl_username
        arguments["sasl_plain_password"] = settings.kafka_sasl_password
    return arguments


@contextmanager
def explained(settings: Settings) -> Iterator[None]:
    """Turn a client's failure into an error that names the broker."""
    try:
        yield
    except KafkaError as error:
        raise SlatewiseError(f"Kafka at {bootstrap(settings)}: {error}") from error


class _LastRefusal(logging.Filter):
    """Keeps why a connection failed. kafka-python only logs that, at each retry, and raises a time-out."""

    cause: object = None

    def filter(self, record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("Bootstrap connection to") and isinstance(record.args, tuple):
            self.cause = record.args[1]
            # They hold the try's socket, which would stay open until a full garbage collection.
            traceback.clear_frames(getattr(self.cause, "__traceback__", None))
        return False


_refusal = _LastRefusal()
logging.getLogger("kafka.net.manager").setLevel(logging.WARNING)
logging.getLogger("kafka.net.manager").addFilter(_refusal)
# It logs an error for each try, where a buffer warns once a minute.
logging.getLogger("kafka.net.connection").addFilter(lambda record: record.threadName != THREAD_NAME)


def open_client[Client](kind: Callable[..., Client], settings: Settings, **options: Any) -> Client:
    _refusal.cause = None
    networks = []

    def open_network(**config: Any) -> KafkaNetClient:
        networks.append(KafkaNetClient(**config))
        return networks[-1]

    options = {"bootstrap_timeout_ms": 5000, "kafka_client": open_network} | options
    try:
        return kind(**connection(settings), **options)
    except KafkaError as error:
        for network in networks:  # a client that fails to start leaves its sockets and its thread behind
            network.close()
        raise SlatewiseError(
            f"cannot connect to Kafka at {bootstrap(settings)} ({_refusal.cause or error}): "
            "check that it is running, and the settings for its address, protocol and password"
        ) from None


@contextmanager
def open_admin(settings: Settings, timeout_ms: int = 5000) -> Iterator[KafkaAdminClient]:
    limits = {"bootstrap_timeout_ms": timeout_ms, "request_timeout_ms": timeout_ms}
    with explained(settings), open_client(KafkaAdminClient, settings, **limits) as admin:
        yield admin


def create_missing(settings: Settings, wanted: Mapping[str, object]) -> dict[str, str]:
    """Create the topics that do not exist, given the options of each. Returns the problem of each refused."""
    refused = {}
    with open_admin(settings) as admin:
        existing = admin.list_topics()
        if missing := {name: options for name, options in wanted.items() if name not in existing}:
            for topic in admin.create_topics(missing, raise_errors=False)["topics"]:
                # Another process may be creating them at the same time.
                if topic["error_code"] not in (0, TopicAlreadyExistsError.errno):
                    name = topic["name"]
                    cause = topic["error_message"] or for_code(topic["error_code"]).__name__
                    refused[name] = f"Kafka has no topic {name} and refuses to create it: {cause}"
            if created := [name for name in missing if name not in refused]:
                admin.wait_for_topics(created, timeout_ms=60_000)
    return refused


def open_producer(
    settings: Settings, kind: type[KafkaProducer] = KafkaProducer, **options: Any
) -> KafkaProducer:
    """A producer that waits for every in-sync replica, and whose retries keep the order of messages."""
    producer = open_client(
        kind,
        settings,
        acks="all",
        enable_idempotence=False,  # repeats are harmless, and with it one refused message ends all sending
        max_in_flight_requests_per_connection=1,
        batch_size=256_000,
        reconnect_backoff_max_ms=1000,
        metrics_enabled=False,
        **options,
    )
    # A topic that the broker makes has one partition. The constructor takes this option, and ignores it.
    producer._metadata.config["allow_auto_create_topics"] = False
    return producer


class _Address(msgspec.Struct):
    type: str = ""
    user_id: str | int | None = None
    item_id: str | int | None = None


class Route(NamedTuple):
    """Where an event goes. `owner` is its user's or item's id, and decides the partition."""

    topic: str
    key: bytes | None
    owner: bytes | None

    def partition(self, count: int) -> int:
        """As Java's producers choose it for a key."""
        return int(murmur2(self.owner or b"") & 0x7FFFFFFF) % count


def route(names: Topics, event: bytes) -> Route:
    try:
        address = msgspec.json.decode(event, type=_Address)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return Route(names.impressions, None, None)
    owner = str(address.item_id if address.type == "item" else address.user_id).encode()
    if address.type in ("item", "user"):
        # A compacted topic keeps one message for each key. A record may set only some fields, or be older
        # than the one before it, so nothing but its exact repeat may take its place.
        digest = hashlib.blake2b(event, digest_size=8).hexdigest()
        return Route(names.catalog, f"{address.type}:{owner.decode()}:{digest}".encode(), owner)
    if address.type in ("click", "action", "identify"):
        return Route(names.clicks, owner, owner)
    return Route(names.answers if address.type == "answer" else names.impressions, owner, owner)


def _send(producer: KafkaProducer, to: Route, event: bytes) -> Any:
    partition = None if to.key == to.owner else to.partition(len(producer.partitions_for(to.topic)))
    return producer.send(to.topic, event, to.key, partition=partition)


class Producer:
    """Sends each event to the topic of its type, keyed so that one id's events keep their order.

    The topics must exist. It waits when Kafka does, as a command should. Leaving a `with` block flushes
    and closes it.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = topics(settings)
        self._producer = open_producer(settings)
        self._failures: list[KafkaError] = []
        self._unsent = 0

    def send(self, message: bytes | dict[str, Any]) -> None:
        """Queue one event. It is not validated here: the stream sets aside what is invalid."""
        value = message if isinstance(message, bytes) else msgspec.json.encode(message)
        with explained(self._settings):
            sent = _send(self._producer, route(self._topics, value), value)
        sent.add_errback(self._failures.append)
        # kafka-python's buffer has no limit of its own.
        self._unsent += len(value)
        if self._unsent > MAX_UNSENT_BYTES:
            self.flush()

    def flush(self) -> None:
        """Wait until the broker has all that was queued, and raise if it refused any."""
        self._unsent = 0
        with explained(self._settings):
            self._producer.flush()
            if self._failures:
                first = self._failures[0]
                self._failures.clear()
                raise first

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._producer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _ThreadsProducer(KafkaProducer):  # type: ignore[misc]
    """Only the thread that made it can close it.

    kafka-python closes a producer at exit, before a buffer has had its last turn, and also in a forked
    child, where that waits for a thread which is not there.
    """

    def __init__(self, **options: Any) -> None:
        self._owner = threading.current_thread()
        super().__init__(**options)

    def close(self, *arguments: Any, **options: Any) -> None:
        if threading.current_thread() is self._owner:
            super().close(*arguments, **options)


class KafkaSink:
    """Takes a buffer's events to Kafka. It connects when it is first used, and again after a failure.

    Unless they are `ordered` by id, each delivery goes whole to the next partition: one write for the broker.
    """

    def __init__(self, settings: Settings, *, ordered: bool = True) -> None:
        self._settings, self._ordered, self._turn = settings, ordered, os.getpid()
        self._producer: KafkaProducer | None = None
        self._existing: set[str] = set()

    def deliver(self, events: Sequence[bytes]) -> list[str]:
        try:
            with explained(self._settings):
                return self._deliver(events)
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        producer, self._producer, self._existing = self._producer, None, set()
        if producer:
            with suppress(KafkaError):
                producer.close(TRY_SECONDS)

    def _deliver(self, events: Sequence[bytes]) -> list[str]:
        settings, limit = self._settings, 1000 * TRY_SECONDS
        self._producer = producer = self._producer or open_producer(
            settings,
            _ThreadsProducer,
            max_block_ms=limit,
            request_timeout_ms=limit,
            linger_ms=1000,  # until the flush, so that a delivery is one request
            delivery_timeout_ms=limit + 1000,
        )
        names = topics(settings)
        routes = [route(names, event) for event in events]
        if new := {to.topic for to in routes} - self._existing:
            wanted = {name: {"num_partitions": settings.kafka_partitions} for name in new}
            for problem in create_missing(settings, wanted).values():
                raise SlatewiseError(problem)
            self._existing |= new
        if self._ordered:
            results = [_send(producer, to, event) for to, event in zip(routes, events, strict=True)]
        else:
            self._turn += 1
            turns = {name: self._turn % len(producer.partitions_for(name)) for name in self._existing}
            results = [
                producer.send(to.topic, event, to.key, partition=turns[to.topic])
                for to, event in zip(routes, events, strict=True)
            ]
        producer.flush(2 * TRY_SECONDS)
        refusals = []
        for sent in filterfalse(FutureRecordMetadata.succeeded, results):
            try:
                sent.get(2 * TRY_SECONDS)
            except KafkaError as error:
                if error.retriable or isinstance(error, AuthorizationError):
                    raise
                refusals.append(f"Kafka refused it: {error}")
        return refusals
