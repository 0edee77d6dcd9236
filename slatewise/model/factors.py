"""What moved a score: how it changes when the model is not told of a field, an action or some context."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from slatewise.events import CLICK
from slatewise.features import kernel
from slatewise.features.arrays import POPULARITY, Factor
from slatewise.features.blocks.order import ORDER
from slatewise.features.schema import Columns, Schema
from slatewise.model.inputs import Inputs

if TYPE_CHECKING:
    from slatewise.features.batch import Batch

B = TypeVar("B", "Batch", Inputs)


class Blinds:
    """Takes factors out of batches. Every input is 0 where nothing is known, so that is what they become.

    `convert` makes an array into what the batches hold, such as a tensor.
    """

    def __init__(self, schema: Schema, convert: Callable[[NDArray[np.bool_]], Any] = np.asarray) -> None:
        self._convert = convert
        self._schema, self._of_features = schema, [feature.factor for feature in kernel.features(schema)]
        fields = [Factor("field", name) for name in schema.names]
        self.factors = list(dict.fromkeys([*fields, *self._of_features]))

    def columns(self, factor: Factor) -> Any:
        """Which features tell of it."""
        return self._convert(np.array([own == factor for own in self._of_features]))

    def each(self, batch: B) -> Iterator[tuple[Factor, B]]:
        return ((factor, self._without(batch, factor)) for factor in self.factors)

    def _without(self, batch: B, factor: Factor) -> B:
        batch = batch._replace(features=batch.features * ~self.columns(factor))
        if factor == ORDER:
            return batch._replace(ranks=batch.ranks * 0)
        if factor == POPULARITY:
            return batch._replace(item=batch.item * 0)
        if factor == ("action", CLICK):
            return batch._replace(history=batch.history * 0 - 1)
        if factor.kind != "field":
            return batch
        slots, numbers = map(self._convert, _others(self._schema.item, factor.name))
        request_slots, request_numbers = map(self._convert, _others(self._schema.request, factor.name))
        return batch._replace(
            tokens=batch.tokens * slots,
            numbers=batch.numbers * numbers,
            request_tokens=batch.request_tokens * request_slots,
            request_numbers=batch.request_numbers * request_numbers,
        )


def _others(columns: Columns, name: str) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which token slots and which numbers belong to other fields."""
    slots = [field.name != name for field in columns.fields for _ in range(field.slots)]
    numbers = [other != name for other in columns.number_names]
    numbers += [vector.name != name for vector in columns.vectors for _ in range(vector.width)]
    return np.array(slots, bool), np.array(numbers, bool)
