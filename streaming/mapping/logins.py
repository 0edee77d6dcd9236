"""The logins that events imply, when they name both an account and a device."""

from collections import OrderedDict
from typing import Any

from slatewise import clock
from slatewise.errors import InvalidEvent
from slatewise.messages import Id, IdentifyMessage, read_time, to_id

MAX_DEVICES = 100_000  # remembered at once; forgetting one only repeats its login


class Logins:
    def __init__(self) -> None:
        self._known: OrderedDict[str, tuple[str, int]] = OrderedDict()  # device: its user, and since when

    def new(self, user_id: Id | None, anonymous_id: Id | None, time: Any) -> IdentifyMessage | None:
        """The login, unless an event before showed it at that time or earlier."""
        if user_id in (None, "") or anonymous_id in (None, "") or str(user_id) == str(anonymous_id):
            return None
        if type(time) not in (str, int, float):
            return None
        try:
            user, device = to_id(str(user_id), "user_id"), to_id(str(anonymous_id), "anonymous_id")
            timestamp = read_time(time, clock.now())
        except InvalidEvent:
            return None
        known_user, since = self._known.get(device, ("", 0))
        if known_user == user and since <= timestamp:
            return None
        self._known[device] = user, timestamp
        if len(self._known) > MAX_DEVICES:
            self._known.popitem(last=False)
        return IdentifyMessage(user, device, time)

    def clear(self) -> None:
        """For when the messages could not be stored, so that they bring their logins again."""
        self._known.clear()
