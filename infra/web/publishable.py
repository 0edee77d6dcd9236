"""What the publishable key may send. Anyone can read that key from a page, so its events are a stranger's."""

import hmac
from contextlib import suppress
from typing import Any

import msgspec

from slatewise import clock
from slatewise.errors import InvalidEvent
from slatewise.events import Action, Click, Identify, Impression
from slatewise.events_api import user_token
from slatewise.key import Keys
from slatewise.messages import parse
from slatewise.settings import Settings

VISITOR_PREFIX = "visitor-"  # of the ids that the tracker makes, which nobody can guess
MAX_AGE_DAYS = 7


class Forbidden(InvalidEvent):
    """The event is valid, but takes the secret key or a token."""


def admit(raw: bytes, settings: Settings, keys: Keys, now: int, skew: int) -> bytes:
    """The message to store, with `skew` added to its time and without its token. Raises InvalidEvent."""
    # The token must not outlive this check, and the time is judged only once it is corrected.
    token = None
    with suppress(ValueError, RecursionError):  # `parse` gives the reason
        if isinstance(message := msgspec.json.decode(raw), dict):
            token = message.pop("token", None)
            if skew and isinstance(sent := message.get("timestamp"), str | int | float):
                message["timestamp"] = clock.parse_time(sent) + skew
            raw = msgspec.json.encode(message)
    event = parse(raw, arrival=now, first_position=settings.first_position)

    if not isinstance(event, Impression | Click | Action | Identify):
        raise Forbidden("type: the publishable key sends only impressions, clicks, actions and identify")
    if event.timestamp < now - MAX_AGE_DAYS * clock.DAY:
        raise Forbidden(f"timestamp: over {MAX_AGE_DAYS} days old, which takes the secret key")
    limit = settings.max_publishable_revenue
    if isinstance(event, Click | Action) and not 0 <= event.revenue <= limit:
        raise Forbidden(f"revenue: the publishable key sends 0 to {limit:,.15g} (max_publishable_revenue)")
    if isinstance(event, Identify):
        _check_token(token, event.user_id, keys, now)
        # Otherwise a customer could log in as themselves on another's id, and take over that history.
        if not event.anonymous_id.startswith(VISITOR_PREFIX):
            raise Forbidden(f"anonymous_id: with the publishable key it starts with `{VISITOR_PREFIX}`")
    elif settings.require_tokens and not event.user_id.startswith(VISITOR_PREFIX):
        _check_token(token, event.user_id, keys, now)
    return raw


def _check_token(token: Any, user_id: str, keys: Keys, now: int) -> None:
    if not token:
        raise Forbidden("token: missing; with the publishable key, your server must sign one for this user")
    expires = str(token).partition(".")[0]
    if not (str(token).isascii() and expires.isdigit() and len(expires) <= 10):
        raise Forbidden("token: expected EXPIRES.SIGNATURE, with the expiry in seconds since 1970")
    if not any(
        hmac.compare_digest(str(token), user_token(key, user_id, int(expires))) for key in keys.secret
    ):
        raise Forbidden("token: not signed for this user with the secret key")
    if int(expires) * clock.SECOND < now:
        raise Forbidden("token: expired")
