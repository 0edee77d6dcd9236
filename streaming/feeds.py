"""Whether a topic that used to get events has stopped getting them, judged by its messages' timestamps."""

from kafka import KafkaAdminClient
from kafka.admin import OffsetSpec

from slatewise import clock
from slatewise.clock import DAY, HOUR
from slatewise.kafka import topics
from slatewise.settings import Settings
from streaming.topics import partitions_of

USUAL = 100  # fewer messages than this may be missing by chance
# A silence, and the period that it is compared with, as times before now. A quiet night is like the last one.
SILENCES = {
    "for an hour, after {:,} in the same hour yesterday": (HOUR, DAY + HOUR, DAY),
    "for a day, after {:,} in the six days before": (DAY, 7 * DAY, DAY),
}


def stopped_feeds(admin: KafkaAdminClient, settings: Settings) -> dict[str, str | None]:
    """The problem of each topic of users' events, or None. A catalogue may rest."""
    names, now = topics(settings), clock.now()
    feeds = names.inputs - ({names.catalog, names.answers} - {names.impressions, names.clicks})
    problems: dict[str, str | None] = dict.fromkeys(sorted(feeds))
    if not (partitions := partitions_of(admin, feeds)):
        return problems
    ends = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))

    def messages_since(age: int) -> dict[str, int]:
        counts = dict.fromkeys(feeds, 0)
        for tp, first in admin.list_partition_offsets(dict.fromkeys(partitions, (now - age) // 1000)).items():
            if first.offset >= 0:
                counts[tp.topic] += max(ends[tp].offset - first.offset, 1)  # it may have come after `ends`
        return counts

    since = {age: messages_since(age) for age in set().union(*SILENCES.values())}
    for text, (silence, start, end) in SILENCES.items():
        for topic in feeds:
            if not since[silence][topic] and (usual := since[start][topic] - since[end][topic]) >= USUAL:
                problems[topic] = f"the topic {topic} has had no event {text.format(usual)}"
    return problems
