"""The topics on the broker: creating the missing ones, and how far a group has read them."""

import logging
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import (
    CoordinatorLoadInProgressError,
    CoordinatorNotAvailableError,
    NotCoordinatorError,
)

from slatewise.errors import SlatewiseError
from slatewise.kafka import create_missing, topics
from slatewise.settings import Settings


class Span(NamedTuple):
    """A partition's offsets, from one up to another."""

    start: int
    end: int


def create_topics(settings: Settings) -> set[str]:
    """Create those that are missing, with the broker's default replication. The others stay as they are.

    Returns the input topics that could not be created. Only a topic for answers alone may be done without.
    """
    names = topics(settings)
    wanted: dict[str, object] = {name: {"num_partitions": settings.kafka_partitions} for name in names.inputs}
    wanted[names.dead_letters] = {"num_partitions": 1}  # managed brokers refuse a larger message size
    refused = create_missing(settings, wanted)
    for name, problem in refused.items():
        if name not in names.answers_only:
            raise SlatewiseError(problem)
        logging.getLogger(__name__).warning(
            "%s. The server's records of its answers are not stored until you create it, "
            "or set answers_topic to the same as impressions_topic, and restart",
            problem,
        )
    return set(refused)


def partitions_of(admin: KafkaAdminClient, names: Collection[str]) -> list[TopicPartition]:
    return [
        TopicPartition(topic["name"], partition["partition_index"])
        for topic in admin.describe_topics(list(names))
        for partition in topic["partitions"]
    ]


def retained(admin: KafkaAdminClient, names: Collection[str]) -> dict[TopicPartition, Span]:
    partitions = partitions_of(admin, names)
    if not partitions:
        return {}
    first, last = (
        admin.list_partition_offsets(dict.fromkeys(partitions, edge), "read_committed")
        for edge in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
    )
    return {tp: Span(first[tp].offset, last[tp].offset) for tp in partitions}


def unread(admin: KafkaAdminClient, group: str, names: Collection[str]) -> dict[TopicPartition, Span]:
    """What the group has yet to commit."""
    if not (spans := retained(admin, names)):
        return {}
    committed = _committed(admin, group, list(spans))
    return {tp: Span(min(max(start, committed[tp].offset), end), end) for tp, (start, end) in spans.items()}


def _committed(admin: KafkaAdminClient, group: str, partitions: list[TopicPartition]) -> Any:
    # The first question about any group makes a new broker create the topic that holds the answer.
    for _ in range(20):
        with suppress(CoordinatorNotAvailableError, CoordinatorLoadInProgressError, NotCoordinatorError):
            return admin.list_group_offsets({group: partitions})[group]
        time.sleep(0.1)
    raise CoordinatorNotAvailableError(group)
