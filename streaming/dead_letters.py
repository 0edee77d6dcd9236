"""The topic of refused events: how they are set aside, listed and replayed."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import msgspec
from kafka import OffsetAndMetadata
from kafka.errors import MessageSizeTooLargeError, NoError, RecordListTooLargeError

from slatewise.errors import SlatewiseError
from slatewise.kafka import explained, open_admin, open_producer, topics
from slatewise.settings import Settings
from slatewise.storage import Storage
from streaming.letters import Letter, is_forgotten
from streaming.tail import read_spans
from streaming.topics import unread

MAX_LETTER_BYTES = 8_000_000  # before compression. One that the topic refuses goes to a file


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
