"""Time, held everywhere as whole microseconds since the Unix epoch."""

import re
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
PERIOD = r"^(\d{1,9}(?:\.\d{1,9})?)([smhdw])$"

_UNITS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1000


def parse_time(value: str | int | float) -> int:
    """Read ISO 8601 (UTC where no zone is given) or an epoch in s, ms, µs or ns."""
    if isinstance(value, int):
        timestamp = _from_epoch(value)
    elif isinstance(value, str) and len(value) == 8 and value.startswith("20") and value.isdigit():
        return _from_iso(value)  # 20260314 is a date, not a time in 1970
    elif ":" in (text := str(value)):
        timestamp = _from_iso(text)
    else:
        try:
            timestamp = _from_epoch(Decimal(text))
        except InvalidOperation:
            timestamp = _from_iso(text)
    if timestamp < 0:
        raise ValueError(f"{value!r} is before 1970")
    return timestamp


def parse_period(text: str) -> int:
    if not (match := re.match(PERIOD, text)):
        raise ValueError(f"{text[:40]!r} is not a period such as 90s, 10m, 1h, 30d or 2w")
    return round(float(match[1]) * _UNITS[match[2]])


def parse_span(value: str | float, now: int) -> tuple[int, int]:
    """The first and last microsecond of a date, or else of a time, `now`, `now-7d` or `now+1h`."""
    if not isinstance(value, str):
        return parse_time(value), parse_time(value)
    if value == "now":
        return now, now
    if value.startswith(("now-", "now+")):
        timestamp = now + parse_period(value[4:]) * (1 if value[3] == "+" else -1)
        return timestamp, timestamp
    try:
        timestamp = _from_iso(value)
    except ValueError:
        raise ValueError(f"{value[:40]!r} is neither a date such as 2026-03-14, nor now or now-7d") from None
    return timestamp, timestamp + (DAY - 1 if len(value.strip()) <= len("2026-03-14") else 0)


def to_datetime(timestamp: int) -> datetime:
    return _EPOCH + timedelta(microseconds=timestamp)


def to_iso(timestamp: int) -> str:
    return to_datetime(timestamp).isoformat().replace("+00:00", "Z")


def _from_epoch(number: int | Decimal) -> int:
    # The size tells the unit: 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
    if not -(10**11) < number < 10**20:
        raise ValueError("the number is out of range for an epoch time")
    if number < 10**14:
        return int(number * (SECOND if number < 10**11 else 1000))
    return int(number if number < 10**17 else number // 1000)


def _from_iso(text: str) -> int:
    try:
        timestamp = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
    except ValueError:
        raise ValueError(f"{text[:40]!r} is neither ISO 8601 nor an epoch time") from None
    zoned = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    return (zoned - _EPOCH) // timedelta.resolution
