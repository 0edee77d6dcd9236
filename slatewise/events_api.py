"""Events over HTTP: the path, the limits, the answers, and the token that vouches for a user."""

import hmac

from msgspec import Struct

from slatewise import clock

EVENTS_PATH = "/events"
MAX_BATCH_BYTES, MAX_BATCH_EVENTS = 5_000_000, 10_000
MAX_PUBLISHABLE_BYTES, MAX_PUBLISHABLE_EVENTS = 256_000, 1000
TOKEN_SECONDS = 86_400


class RefusedEvent(Struct):
    """`index` is the event's place in the request, from 0."""

    index: int
    reason: str


class Receipt(Struct):
    """Kafka has every event of the request but the refused ones."""

    accepted: int
    refused: list[RefusedEvent]


class EventsRefusal(Struct):
    """No event of the request was taken."""

    code: int
    type: str
    message: str
    refused: list[RefusedEvent]


def sign_user(key: str, user_id: str | int, seconds: int = TOKEN_SECONDS) -> str:
    """A token with which a browser may identify as this user for so long. `key` is the secret key."""
    return user_token(key, str(user_id), clock.now() // clock.SECOND + seconds)


def user_token(key: str, user_id: str, expires: int) -> str:
    signature = hmac.digest(key.encode(), f"{expires}.{user_id}".encode(), "sha256")
    return f"{expires}.{signature.hex()}"
