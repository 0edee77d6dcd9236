"""The range, centre and spread of the features, from a sample of all the lists that will be fitted."""

import math

import numpy as np
import torch

from slatewise.features import kernel
from slatewise.features.arrays import POPULARITY
from slatewise.features.batch import make_batch
from slatewise.features.blocks.order import ORDER
from slatewise.features.rates import POPULARITY_SCALE
from slatewise.features.related import STARTS
from slatewise.model.factors import Blinds
from slatewise.model.network import Network
from training.dataset import Dataset
from training.survey import Part

SAMPLED_ROWS = 50_000
ROWS_BEYOND_A_LIMIT = 100  # too few to learn from


def standardize(network: Network, dataset: Dataset) -> None:
    """Counters outgrow what a young log shows, so all but the item's lift are held to its range."""
    rows, found = dataset.count(Part.FIT), []
    for chunk in dataset.chunks():
        if len(lists := chunk.lists(Part.FIT)[:: math.ceil(rows / SAMPLED_ROWS)]):
            found.append(network.dense(make_batch(chunk.examples, lists)))
    dense = torch.cat(found)
    beyond = min(ROWS_BEYOND_A_LIMIT * len(dense) // rows, len(dense) // 4)
    ends = [beyond, len(dense) - 1 - beyond]
    limits = torch.from_numpy(np.partition(dense.numpy().T, ends)[:, ends].T)
    # Training also meets these as 0, as it hides them.
    blinds = Blinds(dataset.schema, torch.from_numpy)
    hidden = (blinds.columns(ORDER) | blinds.columns(POPULARITY)).nonzero()[:, 0]
    limits[0, hidden], limits[1, hidden] = limits[0, hidden].clamp(max=0), limits[1, hidden].clamp(min=0)
    network.limits[:, 1:] = limits[:, 1:]
    dense = dense.clamp(*network.limits)
    network.center.copy_(dense.mean(0))
    network.spread.copy_(dense.std(0, correction=0).clamp(min=0.2))
    if dataset.schema.sampled:
        _start_from_choices(network, dataset)


@torch.no_grad()
def _start_from_choices(network: Network, dataset: Dataset) -> None:
    """Without displayed lists to set the level, a score starts as the item's share of all choices."""
    names = [feature.name for feature in kernel.features(dataset.schema)]
    for name, weight in STARTS.items():
        network.wide[names.index(name), 0] = weight
    if not dataset.schema.calibrated:
        network.base[0] = network.center[network.popularity] - math.log(POPULARITY_SCALE)
