"""The Feast views of a user. Each is a function of the user's one row, now or at an earlier time."""

from collections import defaultdict
from collections.abc import Callable
from itertools import filterfalse
from typing import Any, NamedTuple

import msgspec
import polars as pl

from feature_repo.offline.log import Log
from feature_repo.offline.tombstones import Tombstones
from feature_repo.online import UserRow
from feature_repo.users.links import relink
from feature_repo.users.states import states_at
from slatewise import records
from slatewise.settings import Settings

CONTEXT_HISTORY = "display_context_history"
_TEXT, _NUMBER = pl.String(), pl.Int64()


class UserView(NamedTuple):
    table: str  # the main one of those that it is made from
    columns: dict[str, pl.DataType]
    values: Callable[[UserRow], tuple[Any, ...]]
    keys: tuple[str, ...] = ("user_id",)

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({"user_id": _TEXT} | self.columns)

    def features(self, row: UserRow) -> dict[str, Any]:
        return dict(zip(self.columns, self.values(row), strict=True))


def _json(*values: Any) -> tuple[str | None, ...]:
    return tuple(msgspec.json.encode(value).decode() if value else None for value in values)


def _vectors(row: UserRow) -> tuple[Any, ...]:
    return None if row.vectors is None else row.vectors.astype("<f4").tobytes(), row.model_version


def _newest_click(row: UserRow) -> tuple[Any, ...]:
    if not row.state.clicks:
        return (None,) * len(_CLICK)
    *plain, item_fields = msgspec.structs.astuple(row.state.clicks[-1])
    return *plain, *_json(item_fields)


_CLICK: dict[str, pl.DataType] = {
    "clicked_at": _NUMBER,
    "impression_id": _TEXT,
    "item_id": _TEXT,
    "position": _NUMBER,
    "shown_at": _NUMBER,
    "context": pl.List(_TEXT),
    "context_positions": pl.List(_NUMBER),
    "item_fields": _TEXT,
}
VIEWS = {
    "recent_lists": UserView(
        "impressions",
        {"lists": _TEXT, "waiting": _TEXT},
        lambda row: _json(row.state.lists, row.state.waiting),
    ),
    "display_contexts": UserView("interactions", {"clicks": _TEXT}, lambda row: _json(row.state.clicks)),
    "interest_vectors": UserView("interactions", {"vectors": pl.Binary(), "model_version": _TEXT}, _vectors),
    "user_attributes": UserView(
        "records",
        {"attributes": _TEXT, "stamps": _TEXT},
        lambda row: _json(records.attributes(row.state.stamps), row.state.stamps),
    ),
    "recent_actions": UserView(
        "interactions", {"actions": _TEXT}, lambda row: _json(dict(sorted(row.state.actions.items())))
    ),
    "user_logins": UserView(
        "aliases",
        {"logins": _TEXT, "is_account": pl.Boolean()},
        lambda row: (*_json(row.logins), row.is_account),
    ),
    CONTEXT_HISTORY: UserView("interactions", _CLICK, _newest_click),
}


def history(settings: Settings, name: str, asked: pl.DataFrame) -> pl.DataFrame:
    """A view's row for each `user_id` and `timestamp` that is asked, from the events strictly before."""
    view, log, tombstones = VIEWS[name], Log(settings), Tombstones(settings)
    times = dict(asked.group_by("user_id").agg(pl.col("timestamp").sort()).iter_rows())
    rows = []
    if name == "user_logins":
        logins = defaultdict(list)
        for login in filterfalse(tombstones.covers, log.logins(times.keys())):
            for user in {login.user_id, login.anonymous_id} & times.keys():
                logins[user].append(login)
        for user, own in logins.items():
            for timestamp in times[user]:
                relink({user: (row := UserRow())}, (login for login in own if login.timestamp < timestamp))
                rows.append((user, *view.values(row), timestamp))
    else:
        for user, entries in log.histories(settings.window, people=times.keys()):
            kept = (entry for entry in entries if not tombstones.covers(entry.event))
            for timestamp, state in states_at(kept, times[user], settings.window):
                rows.append((user, *view.values(UserRow(state)), timestamp))
    return pl.DataFrame(rows, {**view.schema, "event_timestamp": _NUMBER}, orient="row")
