"""Carries a forgotten account's tombstone over to its periods on each device."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from feature_repo.offline.log import Log
from feature_repo.offline.tombstones import NEVER, Tombstones
from slatewise.events import Identify


def follow_logins(log: Log, tombstones: Tombstones, arriving: Sequence[Identify] = ()) -> list[str]:
    """Apply the logged logins and the arriving ones. Returns the devices whose tombstones changed."""
    with tombstones.changing():
        named = [*log.logins(tombstones.by_hash, hashed=True), *filter(tombstones.lacks, arriving)]
        if not named:
            return []
        ids = {name for login in named for name in (login.anonymous_id, login.user_id)} - {""}
        logins = {*log.logins(ids), *arriving}
        accounts = {login.user_id for login in logins}
        by_device: dict[str, list[Identify]] = defaultdict(list)
        for login in sorted(logins, key=lambda login: (login.timestamp, login.user_id)):
            by_device[login.anonymous_id].append(login)
        changed, stand_ins = {}, set[Identify]()
        for device in {login.anonymous_id for login in named}:
            stand_ins.update(_stand_ins(tombstones, by_device[device], device in accounts, set(by_device)))
            tombstone = tombstones.of(device)
            if (found := _logins(tombstones, by_device[device], device in accounts)) != tombstone.logins:
                changed[device] = replace(tombstone, logins=found)
        if stand_ins - logins:
            log.append(list(stand_ins - logins))
        records = (
            {device: list(own) for device, own in log.by_user(until=0, users=changed)} if changed else {}
        )
        for device, tombstone in changed.items():
            tombstones.put(
                device, tombstone, [one for one in records.get(device, []) if tombstone.covers(one.timestamp)]
            )
    return list(changed)


def _logins(tombstones: Tombstones, own: list[Identify], is_account: bool) -> tuple[tuple[int, int], ...]:
    """A device's logins as its tombstone keeps them, up to the last that matters."""
    tombstone = tombstones.of(own[0].anonymous_id)
    untils = {
        one.timestamp: tombstones.of(one.user_id).until for one in own if one.timestamp > tombstone.until
    }
    last = max([NEVER, *(tombstones.of(one.user_id).until for one in own if one.timestamp in untils)])
    last = max([last, *(until for _, until in tombstone.logins)])
    if last == NEVER:
        return tombstone.logins
    known = dict(tombstone.logins)
    for at, (timestamp, until) in enumerate(untils.items()):
        if timestamp <= last or not (at or tombstone.logins):
            known[timestamp] = max(NEVER if is_account else until, known.get(timestamp, NEVER))
    return tuple(sorted(known.items()))


def _stand_ins(
    tombstones: Tombstones, own: list[Identify], is_account: bool, devices: set[str]
) -> Iterator[Identify]:
    """Logins that keep an erased one from changing whose anyone else's events are."""
    in_use = False
    for login in own:
        if not tombstones.erases(login):
            in_use = bool(login.user_id)
            continue
        if in_use and not is_account:  # else the device would go back to the account before
            yield replace(login, user_id="")
            in_use = False
        if login.user_id in devices and login.timestamp > tombstones.of(login.user_id).until:
            yield replace(login, anonymous_id=login.user_id)  # else the account would become a device
