"""Lists to score, each with its user's history, gathered into arrays."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import chain, count, repeat
from typing import NamedTuple

import numpy as np

from slatewise import records
from slatewise.events import CLICK, QUERY, Fields, Value
from slatewise.features import kernel, matches
from slatewise.features.arrays import History, Items, Lists
from slatewise.features.catalog import Catalog, Rows
from slatewise.features.displays import Displays, click_columns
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
    """Takes lists one at a time. Without `contexts` it leaves out what only encoding a click needs.

    A request is one list, so the number of NumPy calls matters here as much as the work for each item.
    """

    def __init__(self, catalog: Catalog, window: int, *, contexts: bool = True) -> None:
        self._catalog, self._window, self._contexts = catalog, window, contexts
        self.displays = 0
        self.remembered = 0  # the candidates, and the items of the users' earlier lists, contexts and actions
        self._slates: list[Slate] = []
        self._incoming: list[Incoming] = []
        self._requests: list[Fields] = []
        self._list_counts: list[int] = []
        self._past: _Distinct[Slate] = _Distinct()
        self._clicks: _Distinct[ClickContext] = _Distinct()
        self._actions: _Distinct[PastAction] = _Distinct()
        self._action_kinds: list[int] = []

    def add(self, state: UserState, slate: Slate) -> None:
        """`state` holds what was known before `slate`; the caller may go on changing it."""
        self._slates.append(slate)
        self.displays += len(slate.items)
        self._incoming.append(incoming(slate))
        self._requests.append(request_fields(records.attributes(state.stamps), slate.fields, slate.surface))
        self._list_counts.append(len(state.lists))
        for name, own in sorted(state.actions.items()):
            if name == CLICK:  # those that joined a list are among the state's clicks
                own = [click for click in own if not click.impression_id]
            new = len(self._actions.add(own))
            self._action_kinds += [self._catalog.schema.action_kinds.get(name, -1)] * new
            self.remembered += new
        self.remembered += len(slate.answer.candidates) if slate.answer else 0
        self.remembered += sum(len(past.items) for past in self._past.add(state.lists))
        self.remembered += (1 + CONTEXT_SIZE) * len(self._clicks.add(state.clicks))
        for distinct in self._past, self._clicks, self._actions:
            distinct.end_line()

    def finish(self, rates: Rates) -> Examples:
        catalog, schema, slates = self._catalog, self._catalog.schema, self._slates
        past, clicks, actions = self._past.objects, self._clicks.objects, self._actions.objects
        displays, action_times = Displays(catalog), [action.timestamp for action in actions]
        shown = _items_and_fields(slates)
        ranks, candidate_ids, candidate_ranks, candidate_fields = map(list, zip(*self._incoming, strict=True))
        starts = candidate_starts = displays.add_lists(slates, *shown)
        if (candidate_ids, candidate_fields) != shown:
            candidate_starts = displays.add_lists(slates, candidate_ids, candidate_fields)
            ranks += candidate_ranks
        past_starts = displays.add_lists(past, *_items_and_fields(past))
        of_actions = displays.add_items([action.item_id for action in actions], action_times)
        of_clicks = displays.add_clicks(clicks, self._contexts)
        items, row_of = displays.look_up()

        click_rows, click_positions = click_columns(clicks, row_of[of_clicks], self._contexts)
        rows, all_ranks = row_of[: self.displays], _flat(ranks)
        timestamps = np.array([slate.requested_at for slate in slates], np.int64)
        responses, overall = rates.of_lists(items, rows, starts, timestamps)
        lists = Lists(
            timestamps,
            _surfaces(schema, slates),
            overall,
            starts,
            rows,
            all_ranks[: self.displays],
            candidate_starts,
            row_of[: len(all_ranks)],
            all_ranks,
        )
        history = History(
            self._past.table(),
            np.array([slate.timestamp for slate in past], np.int64),
            _surfaces(schema, past),
            past_starts,
            row_of,
            clicked(past, past_starts, self._window),
            self._clicks.table(),
            np.array([click.timestamp for click in clicks], np.int64),
            np.ascontiguousarray(click_rows[:, 0]),
            self._actions.table(),
            np.array(action_times, np.int64),
            row_of[of_actions],
            np.array(self._action_kinds, np.int32),
        )
        described = Items.of(schema.item, items.item, items.tokens, items.numbers)
        everyones = [responses]
        if catalog.related:
            everyones.append(catalog.related.features(slates, items.item, lists, history, described))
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
            np.array(self._list_counts, np.int64),
            lists.surfaces,
            request_tokens,
            request_numbers,
            history.earlier_clicks,
            rows,
            _flat([slate.positions for slate in slates]),
            lists.ranks if "order" in schema.blocks else np.zeros_like(lists.ranks),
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
    displays = Displays(catalog)
    displays.add_clicks(clicks, True)
    items, row_of = displays.look_up()
    return items, *click_columns(clicks, row_of, True)


class _Distinct[T]:
    """Numbers objects by identity: a state keeps the same frozen objects from one list to the next."""

    def __init__(self) -> None:
        self.objects: list[T] = []
        self._lengths: list[int] = []  # of the lines
        self._numbers: dict[int, int] = {}
        self._line: list[int] = []
        self._lines = array("i")

    def add(self, oldest_first: Sequence[T]) -> Sequence[T]:
        """To the line under way. Returns those that are new."""
        numbers, known = self._numbers, len(self.objects)
        if not self._lengths:  # the first line has nothing to share, and a request has no second
            self.objects += oldest_first
            self._line += range(known, len(self.objects))
            return oldest_first
        numbers.update(zip(map(id, self.objects[len(numbers) :]), count(len(numbers)), strict=False))
        found = list(map(numbers.get, map(id, oldest_first), repeat(-1)))
        at = -1
        for number in range(known, known + found.count(-1)):
            found[at := found.index(-1, at + 1)] = number
            self.objects.append(oldest_first[at])
        self._line += found
        return self.objects[known:]

    def end_line(self) -> None:
        self._lines.fromlist(line := self._line[::-1] or [-1])
        self._lengths.append(len(line))
        self._line.clear()

    def table(self) -> Ints:
        """The lines, each from its last number to its first, and padded with -1."""
        numbers, width = np.frombuffer(self._lines, np.int32), max(self._lengths)
        if len(numbers) == width * len(self._lengths):
            return numbers.reshape(-1, width)
        table = np.full((len(self._lengths), width), -1, np.int32)
        table[np.arange(width) < np.array(self._lengths)[:, None]] = numbers
        return table


def _encode_requests(schema: Schema, requests: list[Fields], queries: list[Value]) -> tuple[Ints, Floats]:
    if schema.encoder and queries:
        pairs = zip(requests, schema.encoder.of_queries(queries), strict=True)
        requests = [request | {f"request.{SENTENCE}": vector} for request, vector in pairs]
    return schema.request.encode(requests)


def _items_and_fields(slates: Sequence[Slate]) -> tuple[list[list[str]], list[list[Fields] | None]]:
    return [slate.items for slate in slates], [slate.item_fields for slate in slates]


def _flat(lists: Iterable[list[int]]) -> Ints:
    return np.fromiter(chain.from_iterable(lists), np.int32)


def _surfaces(schema: Schema, slates: Sequence[Slate]) -> Ints:
    return np.array([schema.surface(slate.surface) for slate in slates], np.int32)
