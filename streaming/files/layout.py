"""Works out which column of a table plays which part."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from slatewise.errors import SlatewiseError, UsageError
from slatewise.events import MAX_CANDIDATES
from slatewise.names import normal_name
from streaming.files.columns import PARTS, ROLES, find_roles, key, mapped_roles
from streaming.files.kinds import Classifier
from streaming.files.rows import FileOptions
from streaming.files.scan import CELL, Column, one_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    kind: str
    roles: dict[str, int]  # our name: the column's place
    fields: dict[str, int]
    displays: frozenset[str] = frozenset()  # the words in the column of actions that mean a display

    @property
    def needed(self) -> list[str]:
        """The cells without which a row is rejected. Only a display needs its list."""
        if self.kind in ("items", "users"):
            return list(PARTS[self.kind][0])
        needed = dict.fromkeys((*PARTS[self.kind][0], "items", "action"))
        if "action" in self.roles:
            needed.pop("impression_id", None)
        if "items" in self.roles:  # a row is a list, a chosen item or both
            needed.pop("item_id", None)
            if "item_id" in self.roles:
                del needed["items"]
        return [role for role in needed if role in self.roles]


def lay_out(path: Path, header: Sequence[str], table: pl.LazyFrame, options: FileOptions) -> Layout:
    if unknown := options.columns.keys() - {*ROLES, "event"}:
        raise UsageError(f"--columns takes OURS=THEIRS, and {min(unknown)!r} is none of {', '.join(ROLES)}")
    names = list(map(normal_name, header))
    if twice := [name for at, name in enumerate(names) if name and name in names[:at]]:
        raise SlatewiseError(f"{path}: two columns are called {twice[0]!r}; rename one")
    columns = [Column(path, name.strip(), table, at) for at, name in enumerate(header)]
    classifier = Classifier(path, columns, find_roles(header, options), options)
    kind, displays = classifier.kind()
    roles = _roles_in(kind, classifier.roles, path, header, classifier.has_lists)
    for role in roles.keys() & {"rank", "ordered"} - mapped_roles(header, options).keys():
        if doubt := _why_a_field(role, columns[roles[role]], roles, options):
            logger.warning("%s: %r is read as an ordinary field, since %s", path, header[roles[role]], doubt)
            del roles[role]
    fields = {name: at for at, name in enumerate(names) if name and at not in roles.values()}
    tells_clicks = roles.keys() & {"clicked", "action"} or roles.keys() >= {"items", "item_id"}
    if kind in ("impressions", "clicks") and not tells_clicks and not options.table:
        for name, at in fields.items():
            if part := _click_role(columns[at]):
                raise SlatewiseError(
                    f"{path}: if {name!r} marks clicks, give --columns {part}={name}; else --table {kind}"
                )
    if kind in ("clicks", "actions", "logins") and fields:
        logger.warning("%s: %s have no fields, so these are left out: %s", path, kind, list(fields))
        fields = {}
    return Layout(kind, roles, fields, displays)


def _roles_in(
    kind: str, found: dict[str, int], path: Path, header: Sequence[str], has_lists: bool
) -> dict[str, int]:
    roles, (needed, optional) = dict(found), PARTS[kind]
    if kind == "clicks" and "clicked_at" in roles:
        roles["timestamp"] = roles["clicked_at"]
    missing = [role for role in needed if role not in roles]
    if kind == "impressions" and has_lists:
        missing = [role for role in missing if role not in ("item_id", "impression_id")]
        roles.pop("rank", None)
    else:
        roles.pop("items", None)
    if "action" not in roles:
        roles.pop("event_id", None)
    if missing:
        raise SlatewiseError(
            f"{path}: no column for {', '.join(missing)}. Found {', '.join(map(repr, header))}. "
            f"Name it with --columns {missing[0]}=NAME, give --table if these are not {kind}, "
            "or give --mapping for another tool's events"
        )
    return {role: at for role, at in roles.items() if role in needed + optional}


def _why_a_field(role: str, column: Column, roles: dict[str, int], options: FileOptions) -> str | None:
    """`rank` may be a score or a place in a chart, and `ordered` may say that the item was bought."""
    list_at = roles.get("impression_id", roles["timestamp"])
    one_list = [str(roles["user_id"]), str(list_at)]
    rows = column.sample(roles["user_id"], list_at, column.at, roles.get("item_id", column.at))
    if role == "ordered":
        if column.has(~one_of(("true", "false", "yes", "no", "y", "n", "t", "f", "1", "0", "1.0", "0.0"))):
            return "it is not always true or false"
        said = rows.select(*one_list, str(column.at)).drop_nulls().unique()
        return "it varies within a list" if said.select(one_list).is_duplicated().any() else None
    place = CELL.str.replace(r"[.,]0+$", "").cast(pl.Int64, strict=False)
    if column.has(~place.is_between(options.first_position, MAX_CANDIDATES).fill_null(False)):
        return f"it is not always a whole number from {options.first_position} to {MAX_CANDIDATES:,}"
    shared = rows.drop_nulls().unique().select(*one_list, str(column.at)).is_duplicated().any()
    return "two items of a list share one" if shared else None


def _click_role(column: Column) -> str | None:
    """The part that a column would play if, as its cells or its name suggest, it marks the clicks."""
    if column.dtype == pl.String and column.has(one_of(["click"])):
        return "event"
    if re.fullmatch("(is|was|has|n|num)?click(ed|s)?(flag|count)?|label", key(column.name)):
        return "clicked"
    return None
