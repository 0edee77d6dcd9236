"""When training is due."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import croniter

from slatewise import clock
from slatewise.errors import UsageError


class Cron:
    """A time that the clocks skip is due an hour later, and one that they repeat is due once.

    croniter is given wall-clock times without a zone, since with one it misplaces runs around those changes.
    """

    def __init__(self, expression: str, time_zone: str) -> None:
        self._expression = expression
        try:
            self._zone = ZoneInfo(time_zone)
        except KeyError, ValueError, OSError:
            raise UsageError(f"setting time_zone: {time_zone!r} is not a name such as Europe/Paris") from None
        try:
            self.next_after(clock.now())
        except ValueError:
            raise UsageError(
                f"setting schedule: {expression!r} is no cron expression that comes due, like '0 3 * * *'"
            ) from None

    def next_after(self, timestamp: int) -> int:
        # Around a change of the clocks, wall-clock order is not time order.
        offsets = [self._offset(timestamp + shift) for shift in (-clock.DAY, 0)]
        times = croniter(self._expression, clock.to_datetime(timestamp).replace(tzinfo=None) + min(offsets))
        while (due := self._timestamp(times.get_next(datetime))) <= timestamp:
            pass
        return due

    def _offset(self, timestamp: int) -> timedelta:
        return clock.to_datetime(timestamp).astimezone(self._zone).utcoffset() or timedelta()

    def _timestamp(self, wall: datetime) -> int:
        return round(wall.replace(tzinfo=self._zone).timestamp()) * clock.SECOND


def daily_from_tomorrow() -> str:
    """An expression for this minute of each day, in UTC."""
    now = clock.to_datetime(clock.now())
    return f"{now.minute} {now.hour} * * *"
