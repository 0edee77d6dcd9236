"""Refused events: how they are set aside, listed and replayed."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import msgspec
from kafka import OffsetAndMetadata
from kafka.errors import MessageSizeTooLargeError, NoError, RecordListTooLargeError
from msgspec import Struct

from slatewise.errors import SlatewiseError
from slatewise.kafka import explained, open_admin, open_producer, topics
from slatewise.settings import Settings
from slatewise.storage import Storage
from streaming.tail import read_spans
from streaming.topics import unread

if TYPE_CHECKING:
    from feature_repo.offline.tombstones import Tombstones

MAX_LETTER_BYTES = 8_000_000  # before compression. One that the topic refuses goes to a file
_STRING = r'"(?:[^"\\]|\\.)*"'
_NAMED_USER = re.compile(rf'"(?:user|user_id|anonymous_id|session)"\s*:\s*({_STRING}|-?\d+)')
_SEPARATORS = r'[\s,;|"]', r"[:,{}[\]]", ",", ";", r"\|", r"\t"


class Letter(Struct, frozen=True, omit_defaults=True):
    """A refused event. It is in one of the three `event` fields, or in none if its message had no value."""

    origin: str
    reason: str
    event: str | None = None
    event_base64: bytes | None = None
    event_file: str | None = None
    mapping: str | None = None  # of another tool's event

    @property
    def raw(self) -> bytes:
        return self.event_base64 or (self.event or "").encode()


def letter(origin: str, reason: str, raw: bytes | None, mapping: str | None = None) -> Letter:
    origin, reason = (text.encode(errors="backslashreplace").decode() for text in (origin, reason))
    try:
        return Letter(origin, reason, None if raw is None else raw.decode(), mapping=mapping)
    except UnicodeDecodeError:
        return Letter(origin, reason, event_base64=raw, mapping=mapping)


def users_in(row: bytes, mapping: str | None = None) -> set[str]:
    """The ids that a refused row names or, if it names none or is another tool's, all its cells."""
    text = row.decode(errors="replace")
    cells = (not mapping and _NAMED_USER.findall(text)) or [
        *re.findall(_STRING, text),
        *(cell.strip() for separator in _SEPARATORS for cell in re.split(separator, text)),
    ]
    found = {cell.strip('"') for cell in cells}
    for cell in cells:
        if "\\" in cell:
            with suppress(ValueError):
                found.add(json.loads('"' + cell.strip('"') + '"'))
    return found


def is_forgotten(one: Letter, written_at: int, tombstones: Tombstones) -> bool:
    """Whether the letter is of a user who has been forgotten since it was written."""
    users = users_in(one.raw, one.mapping) if tombstones.by_hash else ()
    return any(tombstones.of(user).covers(written_at) for user in users)


class DeadLetters:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topic = topics(settings).dead_letters
        self._producer = open_producer(settings, compression_type="gzip", max_request_size=MAX_LETTER_BYTES)

    def put(self, letters: Sequence[Letter]) -> None:
        """Return once the broker has every letter."""
        with explained(self._settings):
            # A broker refuses a whole batch for its size, so those letters get a second try, one by one.
            for refused in self._send(letters):
                if self._send([refused]) and self._send([self._keep_in_file(refused)]):
                    raise SlatewiseError(f"Kafka refuses even short messages on {self._topic}")

    def close(self) -> None:
        self._producer.close()

    def _send(self, letters: Sequence[Letter]) -> list[Letter]:
        """Returns those that were too large for the topic."""
        too_large, sent = [], []
        for one in letters:
            try:
                sent.append((one, self._producer.send(self._topic, msgspec.json.encode(one))))
            except MessageSizeTooLargeError:
                too_large.append(one)
        for one, future in sent:
            try:
                future.get()
            except MessageSizeTooLargeError, RecordListTooLargeError:
                too_large.append(one)
        return too_large

    def _keep_in_file(self, one: Letter) -> Letter:
        path, storage = f"rejects/{hashlib.sha256(one.raw).hexdigest()}.event", Storage(self._settings)
        storage.put(path, one.raw)
        return Letter(one.origin, one.reason, event_file=storage.uri(path), mapping=one.mapping)


class Pending:
    """The letters that no replay has handled, up to the topic's end when this was made; each once.

    Those of forgotten users are left out, so that a replay neither sends them nor puts them back.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._group = f"{settings.kafka_group}-replay"
        with open_admin(settings) as admin:
            self._spans = unread(admin, self._group, [topics(settings).dead_letters])

    def __iter__(self) -> Iterator[Letter]:
        from feature_repo.offline.tombstones import Tombstones  # `web` writes letters, and loads no Polars

        seen, tombstones = set[int](), Tombstones(self._settings)
        with closing(read_spans(self._settings, self._spans)) as records:
            for record in records:
                try:
                    one = msgspec.json.decode(record.value or b"", type=Letter)
                except msgspec.DecodeError, UnicodeDecodeError:
                    continue  # another program shares the topic
                if (digest := hash(one)) not in seen:
                    seen.add(digest)
                    if not is_forgotten(one, record.timestamp * 1000, tombstones):
                        yield one

    def mark_handled(self) -> None:
        ends = {tp: OffsetAndMetadata(span.end, "", -1) for tp, span in self._spans.items()}
        with open_admin(self._settings) as admin:
            for outcome in admin.alter_group_offsets(self._group, ends).values():
                if outcome is not NoError:
                    raise outcome


def list_letters(settings: Settings, reason: str = "", limit: int = 20) -> dict[str, Any]:
    """Count the pending letters whose reason contains `reason`, and give the oldest `limit` of them."""
    reasons: Counter[str] = Counter()
    letters: list[Letter] = []
    for one in Pending(settings):
        if reason in one.reason:
            reasons[one.reason] += 1
            if len(letters) < limit:
                letters.append(one)
    return {"total": reasons.total(), "reasons": dict(reasons.most_common(limit)), "letters": letters}
