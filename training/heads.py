"""What each of the network's heads is fitted to.

A label can be 1 only if it could be observed: a click if its slot was seen, and a purchase if it has had
time to come. So a head's probability is multiplied by that chance, and a young list is no non-buyer.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from slatewise.features.batch import Batch, displays_of
from slatewise.features.schema import Ints
from slatewise.model.network import Network, add_to_click
from training.dataset import Chunk


class Heads(NamedTuple):
    """Each is [displays, heads]. `observed` is 0 where a head does not apply."""

    logits: Tensor
    labels: Tensor
    observed: Tensor
    weight: Tensor  # [displays, 1]: 0 past a user's cap

    def thinned(self) -> Tensor:
        """The logit of `observed · sigmoid(logit)`."""
        observed = self.observed.clamp(min=1e-12)
        return observed.log() + self.logits - softplus(self.logits + (-observed).log1p())


def heads(network: Network, batch: Batch, chunk: Chunk, lists: Ints) -> Heads:
    outcomes, displays = chunk.outcomes, displays_of(chunk.examples, lists)
    logits, seen = network.placed(batch, network(batch))
    logits = add_to_click(logits, torch.from_numpy(outcomes.offset[displays]).to(logits))
    labels = torch.from_numpy(np.column_stack([outcomes.clicked[displays], outcomes.reached[displays]]))
    clicked, reached = labels.to(seen).split([1, len(network.goals)], 1)
    seen, matured = seen[:, None], torch.from_numpy(outcomes.matured[lists]).to(seen)[batch.list_of]
    return Heads(
        logits,
        torch.cat([clicked, reached * clicked, reached * (1 - clicked)], 1),
        torch.cat([seen, matured * clicked, matured * seen * (1 - clicked)], 1),
        torch.from_numpy(outcomes.weight[displays, None]).to(seen),
    )
