"""One user's request bound to their model, or to the click rates, ready to score any items."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feature_repo.online import UserRow
from serving.catalog import Catalog
from serving.explain import explain
from slatewise.api import Factor, RankedItem
from slatewise.events import CLICK, Answer
from slatewise.features.schema import Floats
from slatewise.objective import worth
from slatewise.slate import Slate

if TYPE_CHECKING:
    from serving.retrieval.estimate import Line
    from slatewise.model.predictor import Predictor


class Scored(NamedTuple):
    ids: list[str]
    scores: NDArray[np.float64]
    expected: dict[str, Floats]


class Visit:
    """An item is compared with the candidates of `answer`, whichever items are scored along with it."""

    def __init__(self, predictor: Predictor, row: UserRow, answer: Answer, weights: dict[str, float]) -> None:
        self._predictor, self._answer, self.state, self.weights = predictor, answer, row.state, weights
        self.line: Line | None = None  # the retriever's estimate of these scores, once it has made one
        self._fields = dict(zip(answer.candidates, answer.candidate_fields or (), strict=False))
        # Vectors belong to the model that encoded them. After a promotion they are soon encoded again.
        stored = row.vectors if row.model_version == predictor.version else None
        self._vectors = predictor.encode(row.state.clicks) if stored is None else stored

    @cached_property
    def liked(self) -> list[str]:
        """The items of the user's clicks and actions, oldest first, without their dislikes."""
        dislikes, actions = self._predictor.bundle.schema.dislikes, self.state.actions
        touches = [(click.timestamp, click.item_id) for click in self.state.clicks]
        touches += [
            (one.timestamp, one.item_id) for name in actions.keys() - dislikes for one in actions[name]
        ]
        return [item_id for _, item_id in sorted(set(touches))]

    def score(self, item_ids: list[str]) -> Scored:
        expected = self._predictor.score(self.state, self._vectors, self._slate(item_ids)).expected
        precise = {goal: expected[goal].astype(float) for goal in self.weights}
        return Scored(item_ids, worth(precise, self.weights), expected)

    def explain(self, items: list[RankedItem]) -> None:
        """Give each item the clicks that weighed most, and what moved its score."""
        slate = self._slate([item.item_id for item in items])
        attention = self._predictor.score(self.state, self._vectors, slate).attention
        factors = self._predictor.factors(self.state, self._vectors, slate, self.weights)
        for item, weights, moved in zip(items, attention, factors, strict=True):
            item.explanation = explain(self.state.clicks, weights)
            item.factors = [Factor(*factor) for factor in moved]

    def _slate(self, item_ids: list[str]) -> Slate:
        answer = self._answer
        return Slate(
            answer.impression_id,
            answer.timestamp,
            item_ids,
            [1] * len(item_ids),
            [self._fields.get(item, {}) for item in item_ids] if self._fields else None,
            answer.fields,
            answer.surface,
            ordered=answer.ordered,
            answer=answer,
        )


def click_rates(catalog: Catalog, item_ids: list[str]) -> Scored:
    """The scores before any model."""
    rates = catalog.click_rate[catalog.rows(item_ids)]
    return Scored(item_ids, rates.astype(float), {CLICK: rates})
