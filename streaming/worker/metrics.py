"""What a stream worker tells Prometheus."""

import re
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from slatewise.messages import Message

LAG = Gauge("slatewise_stream_lag_events", "Messages that the group has not committed, in all partitions.")
DIRTY = Gauge("slatewise_unsettled_users", "Users waiting to be rebuilt from the log.")
EXPIRED = Gauge("slatewise_expired_events", "Messages that retention deleted unread, found in the last day.")
FEED_STOPPED = Gauge("slatewise_feed_stopped", "1 if a topic has stopped getting events.", ["topic"])
FRESHNESS = Histogram(
    "slatewise_stream_freshness_seconds",
    "From a message's Kafka timestamp until it is stored, for the oldest of each batch.",
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600),
)
EVENTS = Counter("slatewise_stream_events", "Valid events stored, repeats included.", ["type"])
JOINED = Counter("slatewise_stream_joined_clicks", "Clicks that joined their list.")
TOP_CLICKS = Counter("slatewise_stream_top_clicks", "Joined clicks at position 1.")
DEAD_LETTERS = Counter("slatewise_dead_letters", "Events refused, by the field at fault.", ["reason"])
WRITE_FAILURES = Counter("slatewise_stream_write_failures", "Attempts to store a batch that failed.")

_FIELDS = {"type", *(field for kind in get_args(Message) for field in kind.__struct_fields__)}

# A series that first appears at 1 shows no increase.
for _field in "event", *_FIELDS:
    DEAD_LETTERS.labels(_field)
for _kind in get_args(Message):
    EVENTS.labels(_kind.__struct_config__.tag)


def field_at_fault(reason: str) -> str:
    """A label with a fixed set of values: the rest of a reason can quote the event."""
    name = re.split(r"\W", reason, maxsplit=1)[0]
    return name if name in _FIELDS else "event"
