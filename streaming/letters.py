"""A refused event with its reason, as dead letters and an import's rejects keep it, and whose it is."""

import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from feature_repo.offline.tombstones import Tombstones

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
