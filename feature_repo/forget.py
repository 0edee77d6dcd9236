"""Erases a user from the online store and from every version of the tables."""

from collections.abc import Iterator

from feature_repo.materialize import materialize
from feature_repo.offline.forgotten_devices import follow_logins
from feature_repo.offline.log import Log
from feature_repo.offline.tombstones import Tombstones
from feature_repo.online import UserRow, open_online
from slatewise.events import UserEvent
from slatewise.settings import Settings


def forget(settings: Settings, user_id: str) -> int:
    """Returns the number of events erased. If it is interrupted, the next materialization finishes it."""
    log, online, tombstones = Log(settings), open_online(settings), Tombstones(settings)
    erased = 0

    def counted() -> Iterator[UserEvent]:
        nonlocal erased
        for event in log.concerning(user_id):
            erased += 1
            yield event

    tombstones.add(user_id, counted())
    follow_logins(log, tombstones)
    online.new_epoch()
    # Dirty as well as emptied: events stamped after the tombstone may have come already.
    while online.write(online.snapshot([user_id]), {user_id: UserRow()}, {user_id: True}):
        pass
    materialize(settings)
    return erased
