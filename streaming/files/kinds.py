"""Works out what a table's rows are. Where they could be two things, it stops and names the option."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import polars as pl

from slatewise.errors import SlatewiseError
from streaming.files.columns import ACTION_COLUMNS, CLICKS, DISPLAYS, IDS, VIEWS, key, mapped_roles
from streaming.files.rows import FileOptions
from streaming.files.scan import CELL, Column, like, one_of

_KNOWN = CLICKS | DISPLAYS | VIEWS
# In a dated table of items or users, a column of such a name is the other party to an event.
_OTHER_PARTY = {
    "items": ("user_id", "user|(visitor|customer|client|session|anonymous)(id)?"),
    "users": ("item_id", "item|(product|sku|article|listing|movie|video|content)(id)?"),
}


class Classifier:
    """`roles` has the place of each column that plays a part, as far as the header and the cells tell."""

    def __init__(
        self, path: Path, columns: Sequence[Column], roles: dict[str, int], options: FileOptions
    ) -> None:
        self._path, self._columns, self._table = path, columns, options.table
        self._mapped = mapped_roles([column.name for column in columns], options)
        self.roles = {role: at for role, at in roles.items() if role != "action"}
        self._ids = roles.keys() & IDS
        self.has_lists = "items" in roles and ("item_id" not in roles or self._is_chosen_from_items(roles))
        self._placed = self.has_lists or "position" in roles
        if column := self._action_column():
            self.roles["action"] = column.at
        elif "action" in self._mapped and self._table not in ("items", "users", "logins"):
            self._stop("--columns names a column of actions, but these rows are displayed items or clicks")

    def kind(self) -> tuple[str, frozenset[str]]:
        """The kind of table, and the words in its column of actions that mean a display."""
        if self.has_lists and self._ids >= {"user_id", "item_id"}:
            return "impressions", DISPLAYS
        if "action" in self.roles and self._table != "actions":
            displays = self._displays(self._columns[self.roles["action"]])
            return "impressions" if displays else "actions", displays
        if "clicked" in self.roles and self._table in (None, "clicks"):
            return "impressions", frozenset()
        return self._table or self._kind_by_name() or self._kind_by_ids(), frozenset()

    def _is_chosen_from_items(self, roles: dict[str, int]) -> bool:
        """Whether `item_id` is what the user chose among `items`, and not one displayed item of them."""
        if roles.keys() & {"position", "clicked"} or self._table not in (None, "impressions"):
            return False
        if "impression_id" in roles and "action" not in roles and not self._lists_are_single_rows():
            return False
        items = self._columns[roles["items"]]
        return items.dtype == pl.List or (items.dtype == pl.String and items.has(like(r".*[|;,].*|\[.*")))

    def _action_column(self) -> Column | None:
        """A column such as `type` can also be an ordinary field."""
        if self._table in ("items", "users", "logins"):
            return None
        if "clicked" in self.roles and self._table != "actions":
            return None
        free = {key(column.name): column for column in self._columns if column.at not in self.roles.values()}
        found = [free[name] for name in ACTION_COLUMNS if name in free]
        if self._table != "actions" and len(self._columns[0].sample(0)):
            found = [column for column in found if column.has(CELL.is_not_null())]
        if mapped := "action" in self._mapped:
            found = [self._columns[self._mapped["action"]]]
        if not found:
            return None
        if len(self._ids) < 2 and not mapped and not self._table:
            return next((column for column in found if self._betrays_a_log(column)), None)
        if telling := [column for column in found if column.has(one_of(_KNOWN))]:
            return telling[0]
        if self._table:
            return found[0] if self._table == "actions" else None
        name = key(found[0].name)
        if mapped or (name in ACTION_COLUMNS[:2] and not self._placed):
            return found[0]
        is_field = self._kind_by_name() or (name == "type" and "impression_id" in self.roles)
        return None if is_field else found[0]

    def _betrays_a_log(self, column: Column) -> bool:
        """Whether a table with one of our ids holds events, whose other ids go by unknown names."""
        if column.has(one_of(CLICKS)):
            return True
        return "timestamp" in self.roles and key(column.name) != "type" and not column.all("[01]|true|false")

    def _displays(self, column: Column) -> frozenset[str]:
        only_known = not column.has(~one_of(_KNOWN))
        if column.has(one_of(DISPLAYS)):
            return DISPLAYS | VIEWS if only_known else DISPLAYS
        has_lists = "impression_id" in self.roles and self._columns[self.roles["impression_id"]].has(
            CELL.is_not_null()
        )
        if self._table == "impressions" or (only_known and has_lists):
            return DISPLAYS | VIEWS
        if column.has(one_of(VIEWS)) and column.has(one_of(CLICKS)):
            if self._placed:
                return VIEWS
            if has_lists and self._views_name_lists(column):
                doubt = f"`view` in {column.name!r} may be a display in a list or an action"
                if key(column.name) != "action" and "action" not in self._mapped:
                    self._stop(f"{doubt}; give --table impressions or --table actions")
                logging.getLogger(__name__).warning(
                    "%s: %s. It is read as an action; --table impressions says otherwise", self._path, doubt
                )
        elif self._placed and not column.has(one_of(_KNOWN)):
            self._stop(
                f"the rows have places in a list, but {column.name!r} never says impression or click. "
                "Rename its values, or give --table actions, or --table impressions if it is a field"
            )
        return frozenset()

    def _views_name_lists(self, column: Column) -> bool:
        listed = column.table.filter(pl.col(str(self.roles["impression_id"])).is_not_null())
        return Column(self._path, column.name, listed, column.at).has(one_of(VIEWS))

    def _kind_by_name(self) -> str | None:
        """A table of clicks and one of displayed items can have the very same columns."""
        path = self._path
        folders = path.parents if len(self._ids) > 1 or "impression_id" in self._ids else ()
        for name in (path.name.lower(), *(folder.name.lower() for folder in folders)):
            clicks, shown = "click" in name, re.search("impression|display", name) is not None
            if clicks != shown and (
                name == path.name.lower() or re.fullmatch(r"(\w*_)?(click|impression)s", name)
            ):
                return "clicks" if clicks else "impressions"
        return None

    def _kind_by_ids(self) -> str:
        if self._ids in ({"item_id"}, {"user_id"}) and "position" not in self.roles:
            return self._records_or_logins("items" if "item_id" in self._ids else "users")
        if self._ids == {"user_id", "item_id"} and not self._placed:
            self._stop(
                f"nothing says what the users did with the items. Found {self._found()}. Give "
                "--table clicks, --columns action=NAME, or for displayed items --columns impression_id=NAME"
            )
        if len(self._ids) == len(IDS) and ("position" not in self.roles or self._lists_are_single_rows()):
            self._stop(
                "with no column `clicked` or `action`, these rows could be displayed items or clicks; "
                "give --table impressions, --table clicks, --columns clicked=NAME or --columns action=NAME"
            )
        return "impressions"

    def _lists_are_single_rows(self) -> bool:
        lists = self._columns[0].sample(self.roles["impression_id"])
        return len(lists) < 2 * lists.n_unique()

    def _records_or_logins(self, kind: str) -> str:
        dated, (missing, names) = "timestamp" in self.roles, _OTHER_PARTY[kind]
        advice = f"Found {self._found()}. Name the log's columns, as in --columns {missing}="
        for column in self._columns if dated else ():
            if re.fullmatch(names, key(column.name)) and column.at not in self.roles.values():
                self._stop(f"this looks like a log. {advice}{column.name}, or give --table {kind}")
        if kind == "items" and dated and "anonymous_id" in self.roles:
            self._stop(f"this looks like a log. {advice}anonymous_id, or give --table items")
        named = [column.at for column in self._columns if column.name]
        if kind == "users" and "anonymous_id" in self.roles and (dated or len(named) == 2):
            if len(named) > 3 and not re.search("login|sign.?in|identif", self._path.name.lower()):
                self._stop("these rows could be logins or users; give --table logins or --table users")
            return "logins"
        identity = [self.roles[role] for role in (*self._ids, "timestamp") if role in self.roles]
        rows = self._columns[0].sample(*named).unique(maintain_order=True).select(map(str, identity))
        if len(repeated := rows.drop_nulls(str(identity[0])).filter(pl.struct(pl.all()).is_duplicated())):
            when = "at one time" if dated else "and no time"
            self._stop(
                f"{str(repeated[0, 0])[:60]!r} has rows with different values {when}, as in a log. "
                f"{advice}NAME,timestamp=NAME, or give --table {kind}"
            )
        return kind

    def _found(self) -> str:
        return ", ".join(repr(column.name) for column in self._columns)

    def _stop(self, problem: str) -> NoReturn:
        raise SlatewiseError(f"{self._path}: {problem}")
