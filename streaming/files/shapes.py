"""Makes messages of a table's rows, for each shape of table."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

import msgspec

from slatewise.errors import InvalidEvent
from slatewise.events import CLICK, MAX_ITEMS
from slatewise.messages import MAX_ID_BYTES
from streaming.files.cells import Reader
from streaming.files.columns import CLICKS, DISPLAYS, IDS
from streaming.files.layout import Layout
from streaming.files.rows import Row
from streaming.files.scan import MISSING
from streaming.mapping.mapper import made_up_id

Cells = tuple[Any, ...]  # one per column, then the line and the surplus
Values = dict[str, Any]

LINE, SURPLUS = -2, -1
MAX_ROWS = 4 * MAX_ITEMS  # of one list; repeats and clicks have rows too
TOO_MANY_CELLS = "row: more cells than the header has; quote those with a delimiter"
_TYPES = {"clicks": "click", "actions": "action", "logins": "identify", "items": "item", "users": "user"}


class Shaper:
    def __init__(
        self,
        name: str,
        header: Sequence[str],
        layout: Layout,
        readers: dict[int, Reader],
        parallel: dict[str, tuple[int, Reader]],
        first_position: int,
    ) -> None:
        self._name, self._header, self._layout = name, header, layout
        self._roles = [(role, at, readers[at]) for role, at in layout.roles.items()]
        self._fields = [(field, at, readers[at]) for field, at in layout.fields.items()]
        self._parallel = [(field, at, read) for field, (at, read) in parallel.items()]
        self._needed, self._first_position = layout.needed, first_position

    def rows(self, table: Iterable[Cells]) -> Iterator[Row]:
        """The rows of one list must be adjacent."""
        roles = self._layout.roles
        if self._layout.kind != "impressions":
            yield from map(self._single, table)
            return
        if "impression_id" not in roles:
            yield from (row for cells in table for row in self._list(iter([cells])))
            return
        for (_, list_id), own in groupby(table, itemgetter(roles["user_id"], roles["impression_id"])):
            unlisted = "action" in roles and (list_id is None or str(list_id).lower() in MISSING)
            if not unlisted:
                yield from self._list(own)
            elif "items" in roles:
                yield from (row for cells in own for row in self._list(iter([cells])))
            else:
                yield from map(self._single, own)

    def _single(self, cells: Cells) -> Row:
        """A row that is an event by itself."""
        values = self._read(cells)
        if isinstance(values, Row):
            return values
        if "action" not in values:
            return self._row(values.pop("line"), _TYPES[self._layout.kind], values)
        if self._layout.kind == "impressions" and values["action"].lower() in DISPLAYS:
            return self._rejected(cells, "impression_id: empty")
        return self._action(values)

    def _action(self, values: Values) -> Row:
        action = {role: values[role] for role in (*IDS, "timestamp", "revenue", "event_id") if role in values}
        if values.get("action", CLICK).lower() in CLICKS:
            action["timestamp"] = values.get("clicked_at", values["timestamp"])
            return self._row(values["line"], "click", action)
        return self._row(values["line"], "action", action | {"action": values["action"]})

    def _list(self, own: Iterator[Cells]) -> Iterator[Row]:
        held = list(islice(own, MAX_ROWS + 1))
        if len(held) > MAX_ROWS:
            problem = f"items: more than {MAX_ITEMS:,} in one impression"
            for cells in chain(held, own):
                lost = self._is_display(cells) or self._word(cells) in CLICKS
                yield self._rejected(cells, problem) if lost else self._single(cells)
            return
        parts: dict[str | None, list[Values]] = {}
        reactions = []
        slots: dict[object, int] = {}  # the items in file order; a rejected one keeps its slot
        item_at = LINE if "items" in self._layout.roles else self._layout.roles["item_id"]
        for cells in held:
            values, displayed = self._read(cells), self._is_display(cells)
            if displayed:
                slots.setdefault((cells[LINE],) if cells[item_at] is None else cells[item_at], len(slots))
            if isinstance(values, Row):
                yield values
            elif not displayed:
                reactions.append(values)
            else:
                values["slot"] = slots[cells[item_at]]
                # A list that grew while the user scrolled keeps each part's time, if positions allow.
                apart = "position" in values or "items" in values
                parts.setdefault(values["timestamp"] if apart else None, []).append(values)
                reactions += _clicks(values)
        yield from map(self._impression, parts.values())
        yield from map(self._action, reactions)

    def _word(self, cells: Cells) -> str:
        return str(cells[self._layout.roles["action"]]).lower() if "action" in self._layout.roles else ""

    def _is_display(self, cells: Cells) -> bool:
        roles = self._layout.roles
        if "items" in roles and "item_id" in roles:
            return cells[roles["items"]] is not None
        return "action" not in roles or self._word(cells) in self._layout.displays

    def _impression(self, rows: list[Values]) -> Row:
        first = rows[0]
        whole = ("impression_id", "user_id", "timestamp", "surface", "model_version")
        message = {role: first[role] for role in whole if role in first}
        if not all(row.get("ordered", True) for row in rows):
            message["ordered"] = False
        if "items" in first:
            named: dict[str, Any] = {}
            for row in rows:
                for item_id, item in zip(row["items"], row.get("detailed") or row["items"], strict=True):
                    named.setdefault(item_id, item)
            items = list(named.values())
            return self._row(
                first["line"], "impression", message | {"items": items, "fields": first["fields"]}
            )
        shown: dict[tuple[str, int], Values] = {}
        for row in rows:
            position = row.get("position", row["slot"] + self._first_position)
            item = {"item_id": row["item_id"], "position": position, "fields": row["fields"]}
            if "rank" in row:
                item["rank"] = row["rank"]
            shown.setdefault((row["item_id"], position), item)
        return self._row(first["line"], "impression", message | {"items": list(shown.values())})

    def _read(self, cells: Cells) -> Values | Row:
        if cells[SURPLUS]:
            return self._rejected(cells, TOO_MANY_CELLS)
        fields: Values = {}
        values = {"line": cells[LINE], "fields": fields}
        lists: Values = {}
        for into, columns in (values, self._roles), (fields, self._fields), (lists, self._parallel):
            for name, at, read in columns:
                try:
                    if cells[at] is not None and (value := read(cells[at])) is not None:
                        into[name] = value
                except ValueError as error:
                    return self._rejected(cells, f"{name}: {str(cells[at])[:40]!r} {error}")
        for role in self._needed:
            if role not in values:
                return self._rejected(cells, f"{role}: empty")
        if len(values.get("item_id", "").encode()) > MAX_ID_BYTES:  # it would take its whole list with it
            return self._rejected(cells, f"item_id: longer than {MAX_ID_BYTES} bytes")
        if "items" in values:
            try:
                _complete_list(values, lists)
            except InvalidEvent as error:
                return self._rejected(cells, str(error))
        elif "items" in self._layout.roles and "item_id" not in values:
            return self._rejected(cells, "items: empty")
        return values

    def _row(self, line: int, kind: str, values: Values) -> Row:
        message = msgspec.json.encode({"type": kind, **values})
        return Row(f"{self._name}:{line}", message, message)

    def _rejected(self, cells: Cells, problem: str) -> Row:
        whole = dict(zip(self._header, cells, strict=False))
        if cells[SURPLUS]:
            whole["(more cells)"] = cells[SURPLUS]
        else:
            for role in "user_id", "anonymous_id":  # under the names that `forget` looks for
                if role in self._layout.roles:
                    whole.setdefault(role, cells[self._layout.roles[role]])
        return Row(f"{self._name}:{cells[LINE]}", msgspec.json.encode(whole), None, problem)


def _complete_list(row: Values, parallel: Values) -> None:
    """Give a row that is a whole list an id if it has none, and its items their own values."""
    if "impression_id" not in row:
        row["impression_id"] = made_up_id(row["user_id"], row["timestamp"], row.get("surface", ""))
    if parallel:
        row["detailed"] = [{"item_id": item_id, "fields": {}} for item_id in row["items"]]
    for name, values in parallel.items():
        if len(values) != len(row["items"]):
            raise InvalidEvent(f"{name}: {len(values)} values for {len(row['items'])} items")
        for item, value in zip(row["detailed"], values, strict=True):
            if value is not None:
                (item if name in ("position", "rank") else item["fields"])[name] = value


def _clicks(display: Values) -> list[Values]:
    """The clicks, or the action, that a display's own row tells of. The row's revenue goes to the first."""
    if "items" in display and "item_id" in display:
        return [] if display.get("action", "").lower() in DISPLAYS else [display]
    clicked = display.get("clicked", "clicked_at" in display)
    if not isinstance(clicked, list):
        return [display | {"action": CLICK}] if clicked else []
    clicks = [display | {"action": CLICK, "item_id": item} for item in clicked]
    for click in clicks[1:]:
        click.pop("revenue", None)
    return clicks
