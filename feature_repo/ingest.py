"""The one way in, for the stream and for `import`: append to the log, then update the users' rows."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, filterfalse, groupby

from feature_repo.folder import Folder
from feature_repo.live import LiveModels
from feature_repo.log import Log
from feature_repo.online import Snapshot, UserRow, open_online
from feature_repo.online.store import BATCH, batches
from feature_repo.tombstones import Tombstones
from feature_repo.vectors import encode_rows
from slatewise.errors import SlatewiseError
from slatewise.events import Click, Event, Impression, UserEvent, UserRecord
from slatewise.settings import Settings
from slatewise.slate import ClickContext, merge
from slatewise.state import UserState

logger = logging.getLogger(__name__)


class Ingest:
    """`write`, `settle` and `reencode` may each run on a thread of their own."""

    def __init__(self, settings: Settings) -> None:
        self.models = LiveModels(settings)
        self.online = open_online(settings)
        self._folder, self._log, self._tombstones = Folder(settings), Log(settings), Tombstones(settings)
        self._window = settings.window
        self._fence: str | None = None
        self._catching_up = threading.Lock()
        self._last_settled = ""
        self._resting: dict[str, float] = {}

    def write(self, events: Sequence[Event]) -> list[ClickContext]:
        """Store events, or raise; safe to repeat. Returns the clicks that newly joined their lists."""
        self._snapshot([])
        events = [event for event in events if not self._tombstones.covers(event)]
        if not events:
            return []
        part = self._log.append(events)
        by_user: dict[str, list[UserEvent]] = defaultdict(list)
        for event in events:
            if isinstance(event, Impression | Click | UserRecord):
                by_user[event.user_id].append(event)
        joined = [click for users in batches(by_user) for click in self._fold(users, by_user)]
        if not part.exists():
            # A materialization overtook this batch, so the rebuilds that it asked for may have come first.
            self.online.enqueue(by_user)
        return joined

    def settle(self) -> int:
        """Rebuild some queued users from the log. Returns how many; 0 means that no more can be for now."""
        start = time.monotonic()
        self._resting = {user: until for user, until in self._resting.items() if until > start}
        for after in self._last_settled, "":  # in order of id, as the log is, and round and round
            queued = self.online.queued(after, BATCH + len(self._resting))
            if users := [user for user in queued if user not in self._resting][:BATCH]:
                break
        else:
            return 0
        self._last_settled = users[-1]
        snapshot = self._snapshot(users)
        rows = {user: UserRow() for user in users}
        for user, events in self._log.by_user(users=users):
            rows[user].state = self._replay(events)
        refused = self._store(snapshot, rows, {}, dict.fromkeys(users, False))
        if refused and self.online.snapshot().fence == snapshot.fence:
            # A bot's row changes faster than its log can be read: it gets a tenth of the time at most.
            now = time.monotonic()
            self._resting |= dict.fromkeys(refused, now + 9 * (now - start))
        return len(users) - len(refused) or self.settle()

    def reencode(self) -> int:
        """Bring all stored vectors to the deployed models. Returns the number of users encoded."""
        self.models.refresh()
        if not self.models.predictors or self._all_encoded():
            return 0
        with self._folder.alone("reencode"):
            self.models.refresh()
            if self._all_encoded():
                return 0
            deployment = repr(self.models.deployment)
            self.online.fence(encoding=deployment, encoded="")
            count = self.encode(self.online.users(), keep=True)
            self.online.mark(encoded=deployment)
        return count

    def encode(self, user_ids: Iterable[str], *, keep: bool) -> int:
        """Encode users' stored contexts again; with `keep`, only where the model is another."""
        count = 0
        for users in batches(user_ids):
            while users:
                snapshot = self._snapshot(users)
                model_for = self.models.deployment.model_for
                rows = {
                    user: row
                    for user in users
                    if (row := snapshot.row(user)).state.clicks
                    and not (keep and row.model_version == model_for(user))
                }
                users = self._store(snapshot, rows, {}, {})
                count += len(rows) - len(users)
        return count

    def _fold(self, users: list[str], events: dict[str, list[UserEvent]]) -> list[ClickContext]:
        joined: dict[str, list[ClickContext]] = {}
        while users:
            snapshot = self._snapshot(users)
            rows, before, queued = {}, {}, {}
            for user in users:
                if not (new := list(self._remembered(events[user]))):
                    continue
                row = rows[user] = snapshot.row(user)
                before[user] = row.state.clicks.copy()
                if not row.state.fold(new, self._window):
                    queued[user] = True
                joined[user] = _newly_joined(before[user], row.state.clicks)
            users = self._store(snapshot, rows, before, queued)
        return list(chain.from_iterable(joined.values()))

    def _replay(self, logged: Iterable[UserEvent]) -> UserState:
        state = UserState()
        for key, events in groupby(
            self._remembered(logged), lambda event: getattr(event, "impression_id", "")
        ):
            if key:
                state.put(merge(None, events), self._window)  # type: ignore[arg-type]
            else:
                state.fold(events, self._window)
        return state

    def _remembered(self, events: Iterable[UserEvent]) -> Iterable[UserEvent]:
        return filterfalse(self._tombstones.covers, events) if self._tombstones.stones else events

    def _snapshot(self, users: list[str]) -> Snapshot:
        """Read rows, and catch up with whatever was published before the fence that they came with."""
        snapshot = self.online.snapshot(users)
        if snapshot.fence != self._fence:
            with self._catching_up:
                self._tombstones.reload()
                try:
                    self.models.refresh()
                except SlatewiseError as error:
                    logger.warning("going on with the models in use: %s", error)
                self._fence = snapshot.fence
        return snapshot

    def _store(
        self,
        snapshot: Snapshot,
        rows: dict[str, UserRow],
        encoded: dict[str, list[ClickContext]],
        queued: dict[str, bool],
    ) -> list[str]:
        deployment, predictors = self.models.current
        encode_rows(rows, encoded, deployment, predictors)
        if snapshot.marks.get("encoding", "") not in ("", repr(deployment)):
            self.online.mark(encoding="")  # the last pass no longer vouches for every row
        return self.online.write(snapshot, rows, queued)

    def _all_encoded(self) -> bool:
        marks = self.online.snapshot().marks
        return marks.get("encoding") == marks.get("encoded") == repr(self.models.deployment)


def _newly_joined(before: list[ClickContext], after: list[ClickContext]) -> list[ClickContext]:
    if after[: len(before)] == before:
        return after[len(before) :]
    known = {(click.impression_id, click.item_id) for click in before}
    return [click for click in after if (click.impression_id, click.item_id) not in known]
