"""Fits how much an item earns when it earns anything, by ridge regression on the logarithm."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import lsqr, norm

from slatewise.features.batch import displays_of
from slatewise.model.value import Value
from training.dataset import Dataset
from training.survey import Part

MAX_ROWS = 200_000
PENALTIES = 30.0, 3.0, 0.3  # in sales: how many an item or attribute needs to count as much as the rest
_NUMBER_WEIGHT = 10.0  # a price has a hundredth of that penalty


def fit_value(value: Value, dataset: Dataset) -> None:
    parts, amounts, item, tokens, numbers = _sales(dataset)
    if not len(amounts):
        return
    logarithms = value.logarithms(torch.from_numpy(numbers)).numpy()
    keys = np.column_stack([item * (item < len(value.ids)), (tokens + len(value.ids)) * (tokens > 0)])
    rows, slots = keys.nonzero()
    size = len(value.ids) + len(value.tokens)
    named = sparse.csr_array((np.ones(len(rows)), (rows, keys[rows, slots])), (len(keys), size))
    design = sparse.hstack([named, _NUMBER_WEIGHT * (logarithms - logarithms.mean(0))], "csr")
    target, fit = np.log(amounts) - np.log(amounts).mean(), parts == Part.FIT

    def solve(rows: np.ndarray, penalty: float) -> np.ndarray:
        # With the penalty as further rows, the columns can be scaled alike, which saves most of the steps.
        whole = sparse.vstack([design[rows], penalty**0.5 * sparse.eye_array(design.shape[1])], "csr")
        scale, wanted = 1 / norm(whole, axis=0), np.pad(target[rows], (0, design.shape[1]))
        return np.asarray(lsqr(whole @ sparse.diags_array(scale), wanted)[0] * scale)

    penalty = min(PENALTIES, key=lambda one: np.square(design[~fit] @ solve(fit, one) - target[~fit]).sum())
    weights = torch.from_numpy(solve(np.ones_like(fit), penalty)).float()
    value.ids, value.tokens, slopes = weights.split([len(value.ids), len(value.tokens), len(value.numbers)])
    value.ids, value.tokens, value.numbers = value.ids.clone(), value.tokens.clone(), slopes * _NUMBER_WEIGHT
    value.base = -torch.from_numpy(logarithms.mean(0)).float()[None] @ value.numbers
    # The mean of a logarithm lies below the logarithm of the mean, so the total sets the level.
    predicted = value(*map(torch.from_numpy, (item, tokens, numbers)))
    value.base += float(np.log(amounts.sum(dtype=float) / predicted.double().sum().item()))


def _sales(dataset: Dataset) -> list[np.ndarray]:
    """Of displays that earned something and are not held out for the gate: part, amount and item."""
    found = []
    for chunk in dataset.chunks():
        examples, lists = chunk.examples, chunk.lists(Part.FIT, Part.VALIDATION)
        displays, parts = displays_of(examples, lists), chunk.parts.repeat(np.diff(examples.starts))
        paid = displays[chunk.outcomes.revenue[displays] > 0]
        paid = paid[:: 1 + len(paid) * len(dataset.rows) // MAX_ROWS]
        items = (table[examples.rows[paid]] for table in (examples.item, examples.tokens, examples.numbers))
        found.append((parts[paid], chunk.outcomes.revenue[paid], *items))
    return [np.concatenate(column) for column in zip(*found, strict=True)]
