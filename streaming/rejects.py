"""The rows that an import refused: a JSON Lines file in the home, in the form of dead letters."""

import hashlib
import json
import re
import shutil
import tempfile
from typing import Self

import msgspec

from slatewise.settings import Settings
from streaming.dead_letters import Letter, letter

_NAMED_USER = re.compile(rb'"(?:user|user_id|anonymous_id|session)"\s*:\s*("(?:[^"\\]|\\.)*"|-?\d+)')


class Rejects:
    """Collects rows outside the home, where they stay unless they are kept."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.home / "rejects"
        self.count = 0
        self.first: list[dict[str, str]] = []

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, origin: str, reason: str, raw: bytes) -> None:
        refused = letter(origin, reason, raw)
        self._file.write(msgspec.json.encode(refused) + b"\n")
        self.count += 1
        if len(self.first) < 10:
            self.first.append({"origin": refused.origin, "reason": refused.reason})

    def keep(self) -> str | None:
        """The file's path, if it has rows. It is named for its content, so a second import adds none."""
        if not self.count:
            return None
        self._file.seek(0)
        path = self._folder / f"{hashlib.file_digest(self._file, 'sha256').hexdigest()[:16]}.jsonl"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file.seek(0)
        with path.open("wb") as kept:
            shutil.copyfileobj(self._file, kept)
        return str(path)


def erase_rejects(settings: Settings, user_id: str) -> int:
    """Delete a user's refused rows, and their dead letters that were too large for Kafka. Counts them."""
    erased, folder = 0, settings.home / "rejects"
    for path in folder.glob("*.event"):
        if _concerns(path.read_bytes(), user_id):
            path.unlink()
            erased += 1
    for path in list(folder.glob("*.jsonl")):
        with path.open("rb") as lines, (rest := path.with_suffix(".tmp")).open("wb") as kept:
            for line in lines:
                if _concerns(_row(line), user_id):
                    erased += 1
                else:
                    kept.write(line)
        rest.replace(path)
    return erased


def _row(line: bytes) -> bytes:
    try:
        refused = msgspec.json.decode(line, type=Letter)
    except ValueError:  # cut short, or edited
        return line
    return refused.event_base64 or (refused.event or "").encode()


def _concerns(row: bytes, user_id: str) -> bool:
    """A refused row may be of any form. One that names no user is judged by its cells, erring on erasing."""
    spellings = {
        user_id.encode(),
        *(json.dumps(user_id, ensure_ascii=flag)[1:-1].encode() for flag in (True, False)),
    }
    if named := _NAMED_USER.findall(row):
        return any(
            name.removeprefix(b'"').removesuffix(b'"').replace(b"\\/", b"/") in spellings for name in named
        )
    either = b"|".join(map(re.escape, spellings))
    return re.search(rb'(?:^|[\s,;|"])(?:%b)(?:$|[\s,;|"])' % either, row) is not None
