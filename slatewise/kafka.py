"""Where Kafka is, how to sign in to it, and how events are produced."""

import logging
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self, TypeVar

import msgspec
from kafka import KafkaProducer
from kafka.errors import KafkaError

from slatewise.errors import SlatewiseError, UsageError
from slatewise.settings import Settings

MAX_UNSENT_BYTES = 4_000_000

Client = TypeVar("Client")


class Topics(NamedTuple):
    impressions: str
    clicks: str
    catalog: str
    answers: str
    dead_letters: str

    @property
    def inputs(self) -> set[str]:
        return {self.impressions, self.clicks, self.catalog, self.answers}


def topics(settings: Settings) -> Topics:
    names = Topics(*(settings.topic_prefix + getattr(settings, f"{kind}_topic") for kind in Topics._fields))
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
        return False


_refusal = _LastRefusal()
logging.getLogger("kafka.net.manager").setLevel(logging.WARNING)
logging.getLogger("kafka.net.manager").addFilter(_refusal)


def open_client(kind: Callable[..., Client], settings: Settings, **options: Any) -> Client:
    _refusal.cause = None
    try:
        return kind(**connection(settings), **{"bootstrap_timeout_ms": 5000} | options)
    except KafkaError as error:
        raise SlatewiseError(
            f"cannot connect to Kafka at {bootstrap(settings)} ({_refusal.cause or error}): "
            "check that it is running, and the settings for its address, protocol and password"
        ) from None


def open_producer(settings: Settings, **options: Any) -> KafkaProducer:
    """A producer that waits for every in-sync replica, and whose retries keep the order of messages."""
    return open_client(
        KafkaProducer,
        settings,
        acks="all",
        enable_idempotence=False,  # repeats are harmless, and with it one refused message ends all sending
        max_in_flight_requests_per_connection=1,
        batch_size=256_000,
        reconnect_backoff_max_ms=1000,
        metrics_enabled=False,
        **options,
    )


class _Address(msgspec.Struct):
    type: str = ""
    user_id: str | int | None = None
    item_id: str | int | None = None


class Producer:
    """Sends each event to the topic of its type, keyed so that one id's events keep their order.

    Leaving a `with` block flushes and closes it.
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
        topic, key = self._route(value)
        with explained(self._settings):
            sent = self._producer.send(topic, value, key)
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

    def _route(self, value: bytes) -> tuple[str, bytes | None]:
        try:
            address = msgspec.json.decode(value, type=_Address)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return self._topics.impressions, None
        key = str(address.item_id if address.type == "item" else address.user_id).encode()
        if address.type in ("item", "user"):
            return self._topics.catalog, key
        if address.type in ("click", "action", "identify"):
            return self._topics.clicks, key
        return self._topics.answers if address.type == "answer" else self._topics.impressions, key
