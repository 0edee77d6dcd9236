"""What logins do to the rows of devices and accounts."""

from collections import defaultdict
from collections.abc import Iterable

from feature_repo.online import Snapshot, UserRow
from slatewise.events import Identify
from slatewise.logins import Login, affected, condense
from slatewise.state import UserState


def link(rows: dict[str, UserRow], logins: Iterable[Identify], window: int) -> tuple[set[str], set[str]]:
    """Apply logins. Returns the ids whose rows changed, and those that are to be rebuilt.

    `rows` has every id that the logins name.
    """
    changed, dirty = set(), set()
    by_device: dict[str, list[Login]] = defaultdict(list)
    for login in logins:
        by_device[login.anonymous_id].append((login.timestamp, login.user_id))
        if login.user_id and not (account := rows[login.user_id]).is_account:
            if account.logins:  # it was taken for a device
                dirty |= {login.user_id, *affected(account.logins, [])}
            account.is_account, account.logins = True, []
            changed.add(login.user_id)
    for name, new in by_device.items():
        device = rows[name]
        if device.is_account or (merged := condense(device.logins + new)) == device.logins:
            continue
        accounts = affected(device.logins, merged)
        if device.logins:
            dirty |= accounts and {name, *accounts}
        elif device.state != UserState():
            dirty |= accounts
            if {account for _, account in merged} == accounts and len(accounts) == 1:
                state = rows[merged[0][1]].state
                state.absorb(device.state, window)
                state.rejoin(window)
            else:
                dirty.add(name)
            device.state = UserState()
        device.logins = merged
        changed.add(name)
    return changed, dirty


def relink(rows: dict[str, UserRow], logins: Iterable[Identify]) -> None:
    """Give rebuilt rows what the log's logins say of them."""
    for login in logins:
        if account := rows.get(login.user_id):
            account.is_account = True
        if device := rows.get(login.anonymous_id):
            device.logins.append((login.timestamp, login.user_id))
    for row in rows.values():
        row.logins = [] if row.is_account else condense(row.logins)


def unaware_accounts(snapshot: Snapshot, rebuilt: dict[str, UserRow]) -> set[str]:
    """Those concerned by a login that a rebuild found first, and that the stream will take for a repeat."""
    accounts = set()
    for user, row in rebuilt.items():
        if snapshot.stored[user].head:
            accounts |= affected(snapshot.logins(user), row.logins)
    return accounts - snapshot.stored.keys()
