"""How well an item's text and vectors match the request's query, and what the user chose before."""

from collections.abc import Iterator, Sequence

import numpy as np

from slatewise.events import Value
from slatewise.features.arrays import Factor, Feature, History, Items, Lists, touches
from slatewise.features.catalog import Rows
from slatewise.features.compiled import compiled
from slatewise.features.schema import QUERY_FIELD, Floats, Ints, Schema
from slatewise.features.terms import FULL_WEIGHT, WEIGHT_BITS

CHOSEN = ("usual", "lately", "nearest")
QUERY = ("given", "covered", "whole", "worth")
QUERY_PER_TEXT = ("covered", "cosine")
QUERY_SLOTS = 24
MAX_CHOSEN = 50  # of the newest clicks and actions

_FADE = 0.7  # the weight of each, against the next newer one
_CELLS = 8192  # of a hash table, which the terms of those fill less than half


def names(schema: Schema) -> list[Feature]:
    item, query = schema.item, Factor("field", QUERY_FIELD)
    compared = [*(text.name for text in item.texts.fields if text.prose), *item.spans]
    found = [Feature(f"chosen.{key}.{name}", Factor("field", key)) for key in compared for name in CHOSEN]
    found += [Feature(f"match.{own}.{other}", Factor("field", own)) for own, other in _pairs(schema)]
    if schema.queries:
        found += [Feature(f"query.{name}", query) for name in QUERY]
        found += [
            Feature(f"query.{one.name}.{name}", query) for one in item.texts.fields for name in QUERY_PER_TEXT
        ]
    return found


def features(
    schema: Schema,
    rows: Rows,
    queries: Sequence[Value],
    request_numbers: Floats,
    lists: Lists,
    history: History,
    items: Items,
) -> list[Floats]:
    """The columns that `names` lists, some at a time."""
    item, texts, size = schema.item, schema.item.texts, len(lists.rows)
    prose = [texts.bounds[at : at + 2] for at, text in enumerate(texts.fields) if text.prose]
    found = []
    if prose or item.vectors:
        shown = lists.starts, lists.rows, _chosen(lists, history, items)
        found += [_like_terms(*shown, rows.terms, *bounds) for bounds in prose]
        found += [_like_vectors(*shown, rows.numbers[:, span].copy()) for span in item.spans.values()]
    for own, other in _pairs(schema):
        asked = request_numbers[:, schema.request.spans[own]].repeat(np.diff(lists.starts), 0)
        found.append((asked * rows.numbers[lists.rows, item.spans[other]]).sum(1, keepdims=True))
    if schema.queries:
        found.append(
            out := np.zeros((size, len(QUERY) + len(QUERY_PER_TEXT) * len(texts.fields)), np.float32)
        )
        terms = texts.terms(queries, QUERY_SLOTS)
        _match(lists.starts, lists.rows, terms, rows.terms, np.array(texts.bounds), *texts.worth_table, out)
    return found


def _pairs(schema: Schema) -> Iterator[tuple[str, str]]:
    """The request's vectors, each with an item's that is encoded alike."""
    for own in schema.request.vectors:
        yield from ((own.name, other.name) for other in schema.item.vectors if other.mean == own.mean)


@compiled()
def _chosen(lists: Lists, history: History, items: Items) -> Ints:
    """For each list, the rows of its user's clicks and actions, newest first and padded with -1."""
    chosen = np.full((len(lists.timestamps), MAX_CHOSEN), -1, np.int32)
    scratch = np.zeros(items.token_count, np.int32)
    for at in range(len(chosen)):
        _, rows, _ = touches(at, lists, history, items, scratch)
        for age in range(min(len(rows), MAX_CHOSEN)):
            chosen[at, age] = rows[-1 - age]
    return chosen


@compiled()
def _like_terms(starts: Ints, rows: Ints, chosen: Ints, terms: Ints, first: int, end: int) -> Floats:
    """Products with the chosen items' mean, their fading sum, and each word's greatest weight in them."""
    out = np.zeros((len(rows), len(CHOSEN)), np.float32)
    # The chosen items' words are numbered from 1, and `table` finds the numbers. Any other word is 0.
    table, most = np.zeros(_CELLS, np.uint16), 1 + MAX_CHOSEN * (end - first)
    words, cells = np.empty(most, np.int32), np.empty(most, np.uint16)
    weights = np.empty((most, len(CHOSEN)), np.float32)
    weights[0] = 0
    for at in range(len(chosen)):
        count, filled = 0, 1
        for row in chosen[at]:
            if row < 0:
                break
            fade, count = _FADE**count, count + 1
            for slot in range(first, end):
                term = terms[row, slot]
                if not term:
                    break
                cell, weight = _cell(table, words, term), _weight(term)
                if not table[cell]:
                    table[cell], words[filled], cells[filled] = filled, term >> WEIGHT_BITS, cell
                    weights[filled, 0] = weights[filled, 1] = weights[filled, 2] = 0
                    filled += 1
                word = table[cell]
                weights[word, 0] += weight
                weights[word, 1] += weight * fade
                weights[word, 2] = max(weights[word, 2], weight)
        for place in range(starts[at], starts[at + 1] if count else 0):
            row, usual, lately, nearest = rows[place], 0.0, 0.0, 0.0
            for slot in range(first, end):
                term = terms[row, slot]
                if not term:
                    break
                word, weight = table[_cell(table, words, term)], _weight(term)
                usual, lately = usual + weight * weights[word, 0], lately + weight * weights[word, 1]
                nearest += weight * weights[word, 2]
            out[place, 0], out[place, 1], out[place, 2] = usual / np.sqrt(count), lately, nearest
        for cell in cells[1:filled]:
            table[cell] = 0
    return out


@compiled(fastmath=True)
def _like_vectors(starts: Ints, rows: Ints, chosen: Ints, vectors: Floats) -> Floats:
    out = np.zeros((len(rows), len(CHOSEN)), np.float32)
    for at in range(len(chosen)):
        for place in range(starts[at], starts[at + 1] if chosen[at, 0] >= 0 else 0):
            own, count, fade, total, lately, nearest = vectors[rows[place]], 0, 1.0, 0.0, 0.0, -1.0
            for row in chosen[at]:
                if row < 0:
                    break
                cosine = 0.0
                for column in range(len(own)):
                    cosine += own[column] * vectors[row, column]
                total, lately, nearest = total + cosine, lately + fade * cosine, max(nearest, cosine)
                count, fade = count + 1, fade * _FADE
            out[place, 0], out[place, 1], out[place, 2] = total / np.sqrt(count), lately, nearest
    return out


@compiled()
def _match(
    starts: Ints,
    rows: Ints,
    queries: Ints,
    terms: Ints,
    bounds: Ints,
    known: Ints,
    worth: Floats,
    out: Floats,
) -> None:
    """A query is covered by the share of its weight that is in words which the item has."""
    for at in range(len(queries)):
        query, total = queries[at, : np.count_nonzero(queries[at])], 0.0
        worths = np.zeros((len(query), worth.shape[1]), np.float32)
        for word, asked in enumerate(query):
            total += _weight(asked)
            row = np.searchsorted(known, asked) - 1
            if row >= 0 and known[row] >> WEIGHT_BITS == asked >> WEIGHT_BITS:
                worths[word] = worth[row]
        for place in range(starts[at], starts[at + 1] if total else 0):
            own, missed = terms[rows[place]], 0.0
            for word, asked in enumerate(query):
                found = False
                for field in range(len(bounds) - 1):
                    first = len(QUERY) + len(QUERY_PER_TEXT) * field
                    for slot in range(bounds[field], bounds[field + 1]):
                        if own[slot] >> WEIGHT_BITS == asked >> WEIGHT_BITS:
                            out[place, first] += _weight(asked) / total
                            out[place, first + 1] += _weight(asked) * _weight(own[slot])
                            out[place, 3] += worths[word, 2 + field]
                            found = True
                out[place, 3] += worths[word, 0] + found * worths[word, 1]
                missed += 0 if found else _weight(asked)
            out[place, 0], out[place, 1], out[place, 2] = 1, 1 - missed / total, missed == 0


@compiled()
def _cell(table: Ints, words: Ints, term: int) -> int:
    """The one that holds the number of the term's word, or else the empty one where that belongs."""
    cell = (term >> WEIGHT_BITS) % _CELLS
    while table[cell] and words[table[cell]] != term >> WEIGHT_BITS:
        cell = (cell + 1) % _CELLS
    return cell


@compiled()
def _weight(term: int) -> float:
    return (term & FULL_WEIGHT) * (1 / FULL_WEIGHT)
