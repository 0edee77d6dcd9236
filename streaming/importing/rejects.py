"""The rows that an import refused: a JSON Lines file in the storage, in the form of dead letters."""

import hashlib
import tempfile
from typing import Self

import msgspec

from slatewise.locks import lock
from slatewise.settings import Settings
from slatewise.storage import Storage
from streaming.letters import Letter, letter, users_in


class Rejects:
    """Collects rows in a temporary file, which is lost unless they are kept."""

    def __init__(self, settings: Settings) -> None:
        self._storage = Storage(settings)
        self.count = 0
        self.first: list[dict[str, str]] = []

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, origin: str, reason: str, raw: bytes, mapping: str | None = None) -> None:
        refused = letter(origin, reason, raw, mapping)
        self._file.write(msgspec.json.encode(refused) + b"\n")
        self.count += 1
        if len(self.first) < 10:
            self.first.append({"origin": refused.origin, "reason": refused.reason})

    def keep(self) -> str | None:
        """The file's URI, if it has rows. It is named for its content, so a second import adds none."""
        if not self.count:
            return None
        self._file.seek(0)
        path = f"rejects/{hashlib.file_digest(self._file, 'sha256').hexdigest()[:16]}.jsonl"
        self._file.seek(0)
        self._storage.put(path, self._file)
        return self._storage.uri(path)


def erase_rejects(settings: Settings, user_id: str) -> int:
    """Delete a user's refused rows, and their dead letters that were too large for Kafka. Counts them."""
    erased, storage = 0, Storage(settings)
    for path, _, _ in storage.list("rejects"):
        if path.endswith(".event") and user_id in users_in(storage.get(path) or b""):
            storage.delete(path)
            erased += 1
        elif path.endswith(".jsonl"):
            # Two erasures at once would each put back the rows that the other took out.
            with lock(settings, "rejects"):
                erased += _erase_lines(storage, path, user_id)
    return erased


def _erase_lines(storage: Storage, path: str, user_id: str) -> int:
    erased = 0
    with storage.open(path) as lines, tempfile.TemporaryFile() as kept:
        for line in lines or ():
            if user_id in _users(line):
                erased += 1
            else:
                kept.write(line)
        if erased:
            kept.seek(0)
            storage.put(path, kept)
    return erased


def _users(line: bytes) -> set[str]:
    try:
        refused = msgspec.json.decode(line, type=Letter)
    except ValueError:  # cut short, or edited
        return users_in(line)
    return users_in(refused.raw, refused.mapping)
