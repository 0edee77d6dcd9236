"""Produces the rows of files, and dead letters whose cause is fixed, to Kafka."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from slatewise import clock
from slatewise.errors import InvalidEvent
from slatewise.kafka import Producer
from slatewise.messages import parse
from slatewise.settings import Settings
from streaming.dead_letters import DeadLetters, Pending
from streaming.files import Row
from streaming.letters import Letter, letter
from streaming.mapping import METARANK, open_mappings
from streaming.topics import create_topics

LETTERS_AT_ONCE = 100


def send(settings: Settings, rows: Iterable[Row]) -> dict[str, int]:
    """Invalid rows go straight to the dead letters, where their origin can name the file and line."""
    return _produce(settings, (_checked(settings, row) for row in rows))


def replay(settings: Settings) -> dict[str, int]:
    """Send the pending letters that are now valid. The others are put back, and stay pending."""
    pending = Pending(settings)
    counts = _produce(settings, _revived(settings, pending))
    pending.mark_handled()
    return counts


def _revived(settings: Settings, letters: Iterable[Letter]) -> Iterator[bytes | Letter]:
    mappings = open_mappings(settings.mappings, settings.first_position)
    for one in letters:
        try:
            # A file's line of Metarank's names no mapping, and that one lets our own events through.
            messages = mappings[one.mapping or METARANK].translate(one.raw)
        except InvalidEvent, KeyError:
            yield one
            continue
        valid = [message for message in messages if not _fault(settings, message)]
        yield from valid
        if len(valid) < len(messages):
            yield one


def _checked(settings: Settings, row: Row) -> bytes | Letter:
    if row.message is None:
        return letter(row.origin, str(row.problem), row.raw, row.mapping)
    if not (reason := _fault(settings, row.message)):
        return row.message
    # A replay can translate an event again, but of a table's row it needs the message.
    return letter(row.origin, reason, row.raw if row.mapping else row.message, row.mapping)


def _fault(settings: Settings, message: bytes) -> str | None:
    try:
        parse(message, arrival=clock.now(), first_position=settings.first_position)
    except InvalidEvent as reason:
        return str(reason)
    return None


def _produce(settings: Settings, outgoing: Iterable[bytes | Letter]) -> dict[str, int]:
    create_topics(settings)
    counts = {"sent": 0, "rejected": 0}
    letters: list[Letter] = []
    with Producer(settings) as producer, closing(DeadLetters(settings)) as dead_letters:
        for one in outgoing:
            if isinstance(one, Letter):
                counts["rejected"] += 1
                letters.append(one)
                if len(letters) == LETTERS_AT_ONCE:
                    dead_letters.put(letters)
                    letters.clear()
            else:
                counts["sent"] += 1
                producer.send(one)
        dead_letters.put(letters)
    return counts
