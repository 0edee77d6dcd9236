"""The fault run's events, and producers that disagree on where each belongs."""

import random
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from kafka import KafkaProducer

from slatewise.kafka import Topics
from streaming.simulator import Scenario, simulate

SHUFFLE_DISTANCE = 500


@dataclass(frozen=True)
class Traffic:
    catalog: list[bytes]
    messages: list[bytes]
    invalid: set[bytes]
    users: list[str]


def scenario(events: int) -> Scenario:
    """Enough lists for `events`, with users heavy enough to outgrow their state."""
    users = max(20, events // 50)
    delivery: dict[str, Any] = {"late": 0.05, "repeated": 0.05, "reordered": 0.1}
    actions: dict[str, Any] = {"views": 0.3, "purchase_rate": 0.2, "logins": 0.4}
    return Scenario(lists=events // 2, users=users, user_skew=0.8, **delivery, **actions)


def traffic(events: int) -> Traffic:
    """`events` messages: late, repeated, locally shuffled, and one in a hundred invalid."""
    chance = random.Random(0)
    world = scenario(events)
    catalog, messages, invalid, users = [], [], set(), set()
    for number, event in enumerate(simulate(world)):
        if event["type"] == "item":
            catalog.append(msgspec.json.encode(event))
            continue
        # An undated record would take its arrival, which differs between the stream and an import.
        message = msgspec.json.encode({"timestamp": world.time_of(0) + number} | event)
        messages.append(message)
        users.add(str(event["user_id"]))
        if chance.random() < 0.01:
            messages.append(_spoil(message, chance))
            invalid.add(messages[-1])
    order = sorted(range(len(messages))[:events], key=lambda at: at + chance.uniform(0, SHUFFLE_DISTANCE))
    kept = [messages[at] for at in order]
    return Traffic(catalog, kept, invalid.intersection(kept), sorted(users))


def scatter(producer: KafkaProducer, topics: Topics, messages: Sequence[bytes]) -> None:
    """Send each message by one of three partitioners: Java's, librdkafka's, or none."""
    sent = []
    for number, message in enumerate(messages):
        topic = topics.impressions if b'"impression"' in message else topics.clicks
        topic = topics.catalog if b'"user"' in message else topic
        key = message.partition(b'"user_id":')[2].partition(b",")[0]
        if number % 3 == 0:
            sent.append(producer.send(topic, message, key))
        elif number % 3 == 1:
            partition = zlib.crc32(key) % len(producer.partitions_for(topic))
            sent.append(producer.send(topic, message, key, partition=partition))
        else:
            sent.append(producer.send(topic, message))
    for future in sent:
        future.get()


def _spoil(message: bytes, chance: random.Random) -> bytes:
    cut_off, not_utf8 = message[:-1], message.replace(b'"user_id":"', b'"user_id":"\xff')
    return chance.choice([cut_off, not_utf8, message.replace(b'"user_id"', b'"user"')])
