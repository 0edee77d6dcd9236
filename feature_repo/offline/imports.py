"""The list of imports. Each event in the tables names those that brought it, so that one can be undone."""

import msgspec

from feature_repo.offline.folders import Offline
from slatewise import clock
from slatewise.locks import lock


class Import(msgspec.Struct, frozen=True):
    id: str
    started: int
    files: list[str]
    counts: dict[str, int] | None = None  # None until it has finished
    undone: bool = False


def imports(offline: Offline) -> list[Import]:
    """Oldest first."""
    return offline.read("imports.json", list[Import], [])


def begin_import(offline: Offline, files: list[str]) -> str:
    """Returns its id."""
    with lock(offline.settings, "imports"):
        known = imports(offline)
        new = Import(str(len(known) + 1), clock.now(), files)
        offline.create()
        offline.write("imports.json", [*known, new])
    return new.id


def update_import(offline: Offline, import_id: str, **values: object) -> None:
    with lock(offline.settings, "imports"):
        known = imports(offline)
        offline.write(
            "imports.json",
            [msgspec.structs.replace(one, **values) if one.id == import_id else one for one in known],
        )
