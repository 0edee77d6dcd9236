"""How many events are in Kafka and not yet in the stores."""

from feature_repo.online import open_online
from slatewise.errors import SlatewiseError
from slatewise.kafka import open_admin, topics
from slatewise.settings import Settings
from streaming.topics import unread

TIMEOUT_SECONDS = 2


def lag(settings: Settings) -> int | None:
    """Uncommitted messages plus users waiting to be rebuilt; None if Kafka or the store does not answer."""
    try:
        with open_admin(settings, TIMEOUT_SECONDS * 1000) as admin:
            spans = unread(admin, settings.kafka_group, topics(settings).inputs)
        # Read last: a user is queued before the offset is committed, so one of the two reads sees the event.
        dirty = open_online(settings, TIMEOUT_SECONDS).dirty_count()
    except SlatewiseError:
        return None
    return sum(end - start for start, end in spans.values()) + dirty
