"""The newest messages in Kafka: the events that were taken, and the dead letters."""

from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

import msgspec

from feature_repo.offline.tombstones import Tombstones
from slatewise import clock
from slatewise.events import Answer, Event
from slatewise.kafka import topics
from slatewise.messages import message_type
from slatewise.settings import Settings
from streaming.letters import Letter, is_forgotten
from streaming.tail import newest
from streaming.worker.intake import arrival, decode, mappings_by_topic

LISTED, MAX_BYTES = 30, 2000


class Taken(NamedTuple):
    time: int
    type: str
    event: Event
    text: str


class Refused(NamedTuple):
    time: int
    origin: str
    reason: str
    text: str


class Arrivals(NamedTuple):
    """Newest first. Kafka still has forgotten users' messages, so these are left out."""

    taken: list[Taken]
    refused: list[Refused]
    forgotten_until: int


def read_arrivals(settings: Settings) -> Arrivals:
    names, now, tombstones = topics(settings), clock.now(), Tombstones(settings)
    answers_alone = {names.answers} - {names.impressions, names.clicks, names.catalog}
    mappings, taken, refused = mappings_by_topic(settings), [], []
    for record in newest(settings, names.inputs - answers_alone | {names.dead_letters}, LISTED):
        time, raw = arrival(record.timestamp, now), record.value or b""
        if record.topic == names.dead_letters:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # another program shares the topic
                letter = msgspec.json.decode(raw, type=Letter)
                if not is_forgotten(letter, time, tombstones):
                    refused.append(Refused(time, letter.origin, letter.reason, _start(letter.raw)))
            continue
        events, _ = decode([record], settings.first_position, mappings)  # a bad one will get a letter
        for event in events:
            if not isinstance(event, Answer) and not tombstones.covers(event):
                taken.append(Taken(time, message_type(event), event, _start(raw)))
    taken.sort(key=attrgetter("time"))
    refused.sort(key=attrgetter("time"))
    return Arrivals(taken[::-1][:LISTED], refused[::-1][:LISTED], tombstones.last_written())


def _start(raw: bytes) -> str:
    return raw[:MAX_BYTES].decode(errors="replace") + "…" * (len(raw) > MAX_BYTES)
