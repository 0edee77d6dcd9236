"""Lists to score, each with its user's history, gathered into arrays."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from slatewise import records
from slatewise.clock import MINUTE
from slatewise.events import CLICK, QUERY, Fields, Value
from slatewise.features import kernel, matches
from slatewise.features.arrays import History, Items, Lists
from slatewise.features.catalog import Catalog, Rows
from slatewise.features.encoder import SENTENCE
from slatewise.features.incoming import Incoming, incoming
from slatewise.features.rates import Rates
from slatewise.features.schema import Floats, Ints, Schema, request_fields
from slatewise.slate import CONTEXT_SIZE, ClickContext, Slate
from slatewise.state import PastAction, UserState


class Examples(NamedTuple):
    """Four tables. Lists that share a click, or clicks that share an item, point at the same row."""

    # A row per distinct item as displayed:
    item: Ints
    tokens: Ints
    numbers: Floats
    # A row per distinct click, the clicked item in column 0 and its context after it:
    click_rows: Ints
    click_positions: Ints  # 0 marks padding
    # A row per list:
    starts: Ints  # of its displays; one more entry closes the last list
    timestamps: Ints
    click_rate: Floats  # everyone's, at that time
    earlier_lists: Ints  # how many its user's state holds
    surfaces: Ints
    request_tokens: Ints
    request_numbers: Floats
    history: Ints  # its user's earlier clicks, newest first; -1 marks padding
    # A row per display:
    rows: Ints
    positions: Ints
    ranks: Ints  # 0 where unknown
    features: Floats  # see kernel.features


class Collector:
    """Takes lists one at a time. Without `contexts` it leaves out what only encoding a click needs."""

    def __init__(self, catalog: Catalog, window: int, *, contexts: bool = True) -> None:
        self._catalog, self._window, self._contexts = catalog, window, contexts
        self.slates: list[Slate] = []
        self.displays = 0
        self.remembered = 0  # the candidates, and the items of the users' earlier lists, contexts and actions
        self._incoming: list[Incoming] = []
        self._requests: list[Fields] = []
        self._past, self._clicks = _Distinct[Slate](), _Distinct[ClickContext]()
        self._actions, self._action_kinds = _Distinct[PastAction](), dict[int, int]()
        self._kinds = dict.fromkeys(catalog.schema.dislikes, -2)
        self._kinds |= {name: kind for kind, name in enumerate([CLICK, *catalog.schema.actions])}

    def add(self, state: UserState, slate: Slate) -> None:
        """`state` holds what was known before `slate`; the caller may go on changing it."""
        self.slates.append(slate)
        self.displays += len(slate.items)
        self._incoming.append(incoming(slate))
        self._requests.append(request_fields(records.attributes(state.stamps), slate.fields, slate.surface))
        actions: list[PastAction] = []
        for name, own in sorted(state.actions.items()):
            if name == CLICK:  # those that joined a list are among the state's clicks
                own = [click for click in own if not click.impression_id]
            self._action_kinds.update(dict.fromkeys(map(id, own), self._kinds.get(name, -1)))
            actions += own
        self.remembered += len(self._actions.add(actions)) + len(
            slate.answer.candidates if slate.answer else ()
        )
        self.remembered += sum(len(past.items) for past in self._past.add(state.lists))
        self.remembered += (1 + CONTEXT_SIZE) * len(self._clicks.add(state.clicks))

    @property
    def clicks(self) -> list[ClickContext]:
        """The distinct clicks, in the order of their rows."""
        return self._clicks.objects

    def finish(self, rates: Rates) -> Examples:
        schema, slates, clicks = self._catalog.schema, self.slates, self.clicks
        past, actions = self._past.objects, self._actions.objects
        displayed = [_shown(schema, s, s.items, s.item_fields) for s in slates]
        candidates = [
            _shown(schema, slate, one.candidates, one.candidate_fields)
            for slate, one in zip(slates, self._incoming, strict=True)
        ]
        all_displayed = candidates == displayed
        items, (rows, candidate_rows, past_rows, action_rows, context_rows) = _look_up(
            self._catalog,
            displayed,
            [] if all_displayed else candidates,
            [_shown(schema, s, s.items, s.item_fields) for s in past],
            [_Shown([action.item_id], action.timestamp, None) for action in actions],
            _click_lists(clicks, self._contexts),
        )
        click_rows, click_positions = _click_table(clicks, context_rows, self._contexts)
        starts, past_starts = _starts(s.items for s in slates), _starts(s.items for s in past)
        timestamps = np.array([slate.requested_at for slate in slates], np.int64)
        everyones, overall = _point_in_time(rates, items, rows, starts, timestamps)
        lists = Lists(
            timestamps,
            _surfaces(schema, slates),
            overall,
            starts,
            rows,
            _flat(one.ranks for one in self._incoming),
            _starts(one.items for one in candidates),
            rows if all_displayed else candidate_rows,
            _flat(one.candidate_ranks for one in self._incoming),
        )
        history = History(
            self._past.table(),
            _timestamps(past),
            _surfaces(schema, past),
            past_starts,
            past_rows,
            clicked(past, past_starts, self._window),
            self._clicks.table(),
            _timestamps(clicks),
            np.ascontiguousarray(click_rows[:, 0]),
            self._actions.table(),
            _timestamps(actions),
            action_rows,
            np.array([self._action_kinds[id(action)] for action in actions], np.int32),
        )
        described = _with_ids(schema, items)
        if related := self._catalog.related:
            everyones = np.hstack(
                [everyones, related.features(slates, items.item, lists, history, described)]
            )
        queries = list(map(query_of, slates)) if schema.queries else []
        request_tokens, request_numbers = _encode_requests(schema, self._requests, queries)
        matched = matches.features(schema, items, queries, request_numbers, lists, history, described)
        return Examples(
            items.item,
            items.tokens,
            items.numbers,
            click_rows,
            click_positions,
            starts,
            timestamps,
            overall[:, 0],
            (history.earlier_lists >= 0).sum(1),
            lists.surfaces,
            request_tokens,
            request_numbers,
            history.earlier_clicks,
            rows,
            _flat(slate.positions for slate in slates),
            lists.ranks * ("order" in schema.blocks),
            kernel.compute(schema, everyones, lists, history, described, matched),
        )


def query_of(slate: Slate) -> Value:
    """A table with a row per item has it among the item's fields."""
    return slate.fields.get(QUERY) or (slate.item_fields[0].get(QUERY) if slate.item_fields else None)


def clicked(slates: Sequence[Slate], starts: Ints, window: int) -> Ints:
    """1 for each displayed item that was."""
    labels = np.zeros(starts[-1], np.int8)
    for slate, start in zip(slates, starts.tolist(), strict=False):
        for item in slate.joined(window):
            labels[start + slate.items.index(item)] = 1
    return labels


def click_table(catalog: Catalog, clicks: Sequence[ClickContext]) -> tuple[Rows, Ints, Ints]:
    """Only what encoding needs: the items, and the clicks' rows and positions as in Examples."""
    items, [row_of] = _look_up(catalog, _click_lists(clicks, True))
    return items, *_click_table(clicks, row_of, True)


class _Shown(NamedTuple):
    items: list[str]
    timestamp: int
    fields: list[Fields] | None  # the items' own


class _Distinct[T]:
    """Numbers objects by identity: a state keeps the same frozen objects from one list to the next."""

    def __init__(self) -> None:
        self.objects: list[T] = []
        self._numbers: dict[int, int] = {}
        self._added: list[list[int]] = []

    def add(self, oldest_first: Sequence[T]) -> list[T]:
        """Returns those that are new."""
        numbers, known = self._numbers, len(self.objects)
        for one in oldest_first:
            if id(one) not in numbers:
                numbers[id(one)] = len(self.objects)
                self.objects.append(one)
        self._added.append([numbers[id(one)] for one in reversed(oldest_first)])
        return self.objects[known:]

    def table(self) -> Ints:
        table = np.full((len(self._added), max(1, *map(len, self._added))), -1, np.int32)
        for row, numbers in zip(table, self._added, strict=True):
            row[: len(numbers)] = numbers
        return table


def _encode_requests(schema: Schema, requests: list[Fields], queries: list[Value]) -> tuple[Ints, Floats]:
    if schema.encoder and queries:
        pairs = zip(requests, schema.encoder.of_queries(queries), strict=True)
        requests = [request | {f"request.{SENTENCE}": vector} for request, vector in pairs]
    return schema.request.encode(requests)


def _shown(schema: Schema, slate: Slate, items: list[str], fields: list[Fields] | None) -> _Shown:
    """A table with a row per item repeats the request's fields on each row. A live list has them once."""
    shared = slate.fields and {
        name: slate.fields[name] for name in schema.per_display if name in slate.fields
    }
    if shared:
        fields = [shared | own if own else shared for own in fields or [{}] * len(items)]
    return _Shown(items, slate.requested_at, fields)


def _look_up(catalog: Catalog, *groups: list[_Shown]) -> tuple[Rows, list[Ints]]:
    """The distinct rows, and for each group the row of each of its items."""
    lists = list(chain.from_iterable(groups))

    def shown_with() -> Iterator[tuple[int, Fields]]:
        start = 0
        for items, _, fields in lists:
            yield from enumerate(fields or (), start)
            start += len(items)

    item_ids = list(chain.from_iterable(one.items for one in lists))
    timestamps = _timestamps(lists).repeat([len(one.items) for one in lists])
    rows, row_of = catalog.rows(item_ids, timestamps, shown_with())
    return rows, np.split(
        row_of, np.cumsum([sum(len(one.items) for one in group) for group in groups[:-1]], dtype=int)
    )


def _with_ids(schema: Schema, rows: Rows) -> Items:
    columns = schema.item
    ids = (columns.token_count - 1 + np.cumsum(np.diff(rows.item, prepend=-1) > 0)).astype(np.int32)
    tokens, bounds = np.column_stack([ids, rows.tokens]), np.append(0, columns.bounds + 1)
    numbers = np.ascontiguousarray(rows.numbers[:, : columns.number_count])
    return Items(tokens, bounds, columns.token_count + len(ids), numbers, columns.number_slots + 1)


def _click_lists(clicks: Sequence[ClickContext], contexts: bool) -> list[_Shown]:
    if contexts:
        return [
            _Shown([click.item_id, *click.context], click.shown_at, click.item_fields) for click in clicks
        ]
    return [
        _Shown([click.item_id], click.shown_at, (own := click.item_fields) and own[:1]) for click in clicks
    ]


def _click_table(clicks: Sequence[ClickContext], row_of: Ints, contexts: bool) -> tuple[Ints, Ints]:
    if not contexts:
        return row_of[:, None], np.array([click.position for click in clicks], np.int32)[:, None]
    filled = np.arange(1 + CONTEXT_SIZE) <= np.array([len(click.context) for click in clicks])[:, None]
    rows, positions = np.zeros((2, *filled.shape), np.int32)
    rows[filled] = row_of
    positions[filled] = [at for click in clicks for at in (click.position, *click.context_positions)]
    return rows, positions


def _point_in_time(
    rates: Rates, items: Rows, rows: Ints, starts: Ints, timestamps: Ints
) -> tuple[Floats, Floats]:
    """Everyone's rates for each display, and the overall rates for each list, minute by minute."""
    by_minute: dict[int, list[int]] = {}
    for at, minute in enumerate((timestamps // MINUTE).tolist()):
        by_minute.setdefault(minute, []).append(at)
    features = np.empty((len(rows), rates.width), np.float32)
    overall = np.empty((len(timestamps), rates.items.shape[1] - 1), np.float32)
    for minute, lists in sorted(by_minute.items()):
        rates.move_to(minute * MINUTE)
        displays = np.concatenate([np.arange(starts[at], starts[at + 1]) for at in lists])
        features[displays], overall[lists] = rates.features(items, rows[displays]), rates.per_display
    return features, overall


def _starts(lists: Iterable[list[str]]) -> Ints:
    return np.cumsum([0, *map(len, lists)])


def _flat(lists: Iterable[list[int]]) -> Ints:
    return np.fromiter(chain.from_iterable(lists), np.int32)


def _surfaces(schema: Schema, slates: Sequence[Slate]) -> Ints:
    return np.array([schema.surface(slate.surface) for slate in slates], np.int32)


def _timestamps(events: Sequence[Slate | ClickContext | PastAction | _Shown]) -> Ints:
    return np.array([event.timestamp for event in events], np.int64)
