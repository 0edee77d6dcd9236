"""The fields that a model reads, and how their values become tokens and numbers."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from slatewise.clock import SECOND
from slatewise.events import CLICK, QUERY, Fields, Value
from slatewise.features.encoder import Encoder
from slatewise.features.terms import Text, Texts, distinct
from slatewise.features.text import words
from slatewise.features.vectors import MAX_LABELS, Vector, as_vector

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.float32]

QUERY_FIELD = f"request.{QUERY}"
BUCKETS = 8
NUMBER_SCALE = 12**0.5  # gives ranks from 0 to 1 a spread of 1


class Field(Struct, frozen=True, omit_defaults=True):
    """A category field has `values` and fills up to `slots` tokens. With `words`, they are a text's words.

    A number field has `knots`, which map a value to its rank among the training values, from 0 to 1. It
    gives that rank as a number and the rank's bucket as a token, so that it is counted like a category.
    """

    name: str
    values: list[str] = []
    slots: int = 1
    knots: list[float] = []
    ranks: list[float] = []
    words: bool = False

    def labels(self, value: Value) -> Iterable[str]:
        return dict.fromkeys(words(value)) if self.words else as_labels(value)


class Columns(Struct, frozen=True, dict=True):
    """Fields laid side by side. Token 0 stands for a missing or unknown value.

    A row's numbers are those of the number fields, then its vectors. Its `texts` are encoded apart.
    """

    fields: list[Field]
    vectors: list[Vector] = []
    texts: Texts = Texts()

    @cached_property
    def bounds(self) -> Ints:
        """Field `f` fills the token slots from `bounds[f]` up to `bounds[f + 1]`."""
        return np.array([0, *accumulate(field.slots for field in self.fields)], np.int32)

    @cached_property
    def after_id(self) -> tuple[Ints, Ints]:
        """`bounds` and `number_slots`, when the item's id is put before the fields."""
        return np.append(0, self.bounds + 1).astype(np.uint32), (self.number_slots + 1).astype(np.uint32)

    @cached_property
    def in_order(self) -> list[str]:
        """The names, each once."""
        named: tuple[Field | Text | Vector, ...] = (*self.fields, *self.texts.fields, *self.vectors)
        return list(dict.fromkeys(one.name for one in named))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.in_order)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each vector is among the numbers."""
        starts = accumulate((vector.width for vector in self.vectors), initial=self.number_count)
        return {one.name: slice(at, at + one.width) for one, at in zip(self.vectors, starts, strict=False)}

    @cached_property
    def number_width(self) -> int:
        return self.number_count + sum(vector.width for vector in self.vectors)

    @cached_property
    def number_names(self) -> list[str]:
        return [field.name for field in self.fields if field.knots]

    @cached_property
    def number_slots(self) -> Ints:
        return self.bounds[:-1][[bool(field.knots) for field in self.fields]]

    @property
    def number_count(self) -> int:
        return len(self.number_names)

    @property
    def token_count(self) -> int:
        return self._first_tokens[-1]

    def encode(self, rows: Sequence[Fields]) -> tuple[Ints, Floats]:
        tokens = np.zeros((len(rows), self.bounds[-1]), np.int32)
        numbers = np.zeros((len(rows), self.number_width), np.float32)
        self.overwrite(tokens, numbers, np.arange(len(rows)), rows)
        return tokens, numbers

    def overwrite(self, tokens: Ints, numbers: Floats, at: Ints, rows: Sequence[Fields]) -> None:
        """Encode each of `rows` into its place `at`, leaving alone the fields that it does not name."""
        for vector in self.vectors:
            if named := [i for i, row in enumerate(rows) if vector.name in row]:
                numbers[at[named], self.spans[vector.name]] = vector.encode(
                    [rows[i][vector.name] for i in named]
                )
        column, given = -1, set[str]().union(*rows)
        for f, field in enumerate(self.fields):
            column += bool(field.knots)
            if field.name not in given:
                continue
            values = [row[field.name] for row in rows if field.name in row]
            places = at if len(values) == len(rows) else at[[field.name in row for row in rows]]
            start = self.bounds[f]
            if field.knots:
                rank = np.interp(list(map(as_number, values)), field.knots, field.ranks)
                bucket = self._first_tokens[f] + np.minimum(rank * BUCKETS, BUCKETS - 1)
                missing = np.isnan(rank)
                tokens[places, start] = np.where(missing, 0, bucket)
                numbers[places, column] = np.where(missing, 0, (rank - 0.5) * NUMBER_SCALE)
            else:
                known, blank = self._tokens[f].get, [0] * field.slots
                values, place_of = distinct(values)
                found = [
                    [*filter(None, map(known, field.labels(one))), *blank][: field.slots] for one in values
                ]
                tokens[places, start : start + field.slots] = np.array(found, np.int32)[place_of]

    @cached_property
    def _first_tokens(self) -> list[int]:
        return list(accumulate((len(field.values) or BUCKETS for field in self.fields), initial=1))

    @cached_property
    def _tokens(self) -> list[dict[str, int]]:
        return [
            {value: token for token, value in enumerate(field.values, first)}
            for field, first in zip(self.fields, self._first_tokens, strict=False)
        ]


class Goal(Struct, frozen=True):
    """An action that the model predicts, or `revenue`, which stands for earning any."""

    name: str
    rates: tuple[float, float]  # of a clicked item, and of one that was not
    delays: list[float]  # in seconds after the list
    arrived: list[float]  # the share of the outcomes that have come by each of those

    def matured(self, ages: Ints) -> Floats:
        """The share of their outcomes that lists of these ages have had."""
        return np.interp(ages / SECOND, self.delays, self.arrived).astype(np.float32)


class Curve(Struct, frozen=True):
    """A slot is seen with the chance position^-exponent. The exponent lies between `low` and `high`."""

    exponent: float
    low: float
    high: float
    decline: float  # the exponent of the click rate itself, which also holds the order's relevance
    swaps: int = 0  # how many measured it; 0 for the prior


class Schema(Struct, frozen=True, dict=True):
    """What a model knows by name. In `item_ids` and `surfaces`, place 0 stands for all the others."""

    item: Columns
    request: Columns
    item_ids: list[str]
    surfaces: list[str]
    click_rate: float
    per_display: list[str] = []  # the item fields that no catalogue record has
    blocks: dict[str, int] = {}  # the blocks of features that it reads, each with its width
    actions: list[str] = []  # those that have features of their own
    goals: list[Goal] = []  # besides the click
    curves: dict[str, Curve] = {}  # by surface
    sampled: bool = False  # it learned from actions, each among items drawn at random
    calibrated: bool = True  # on displayed lists; otherwise its scores only order items
    related_ids: list[str] = []  # the rows of its tables of related items
    dislikes: list[str] = []  # the actions that are no choice of their item
    queries: bool = False  # whether it has learned how a query's match with an item matters
    encoder: Encoder | None = None

    @cached_property
    def item_keys(self) -> list[str]:
        """What is counted: the item, and each of its fields."""
        return ["item_id", *(field.name for field in self.item.fields)]

    @cached_property
    def action_kinds(self) -> dict[str, int]:
        """As `History` numbers them."""
        return dict.fromkeys(self.dislikes, -2) | {name: at for at, name in enumerate([CLICK, *self.actions])}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of all the fields that it reads."""
        return tuple(
            dict.fromkeys([*self.item.in_order, *self.request.in_order, *[QUERY_FIELD] * self.queries])
        )

    def surface(self, name: str) -> int:
        return self.surfaces.index(name) if name in self.surfaces else 0


def request_fields(user: Fields, request: Fields, surface: str) -> Fields:
    """All that is known of a request before its items, under names that cannot clash."""
    return {
        **{f"user.{name}": value for name, value in user.items()},
        **{f"request.{name}": value for name, value in request.items()},
        "surface": surface or None,
    }


def as_number(value: Value) -> float:
    """NaN where the value is not a number."""
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300:
        return float(value)
    return np.nan


def as_labels(value: Value) -> Sequence[str]:
    """The value as categories: 7, 7.0 and "7" are one."""
    if isinstance(value, str):
        return (value,)
    if isinstance(value, list):
        return list(dict.fromkeys(one if isinstance(one, str) else _label(one) for one in value))
    return () if value is None else (_label(value),)


def is_embedding(value: Value) -> bool:
    return type(value) is list and len(value) > MAX_LABELS and len(as_vector(value)) > 0


def _label(value: bool | float) -> str:
    return str(value).lower().removesuffix(".0")
