"""What a slot does to a click, apart from what the item does.

    P(click) = position^-exponent · sigmoid(logit)

The exponent is not learned, since a log in which the same order decides both factors cannot part them.
"""

import torch
from torch import Tensor, nn

from slatewise.features.schema import Schema
from slatewise.model.dcin import POSITIONS, position_bucket


class Position(nn.Module):
    exponents: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        curves = [schema.curves.get(surface) for surface in schema.surfaces]
        exponents = torch.tensor([curve.exponent if curve else 0.0 for curve in curves])
        self.register_buffer("exponents", exponents, persistent=False)
        # What the curve leaves of the fall in click rate starts out as the order's merit.
        merit = exponents - torch.tensor([curve.decline if curve else 0.0 for curve in curves])
        self.slope = nn.Parameter(torch.cat([torch.zeros(1), merit]))
        self.rank_slope = nn.Parameter(torch.cat([torch.zeros(1), merit.clamp(max=0)]))
        self.steps = nn.Parameter(torch.zeros(1 + len(curves), POSITIONS))

    def seen(self, surfaces: Tensor, positions: Tensor) -> Tensor:
        return positions.pow(-self.exponents[surfaces])

    def merit(self, surfaces: Tensor, ranks: Tensor) -> Tensor:
        """What the incoming rank adds to the logit. It goes on falling past the ranks that were displayed."""
        slope = self.rank_slope[0] + self.rank_slope[1:]
        return slope.index_select(0, surfaces) * ranks.clamp(min=1).float().log()

    def bias(self, surfaces: Tensor, positions: Tensor) -> Tensor:
        """What a slot adds to the logit where the rank is unknown, so that the slot stands for it too."""
        slope, steps = self.slope[0] + self.slope[1:], self.steps[0] + self.steps[1:]
        steps = (steps - steps[:, 1:2]).flatten()
        cells = surfaces * POSITIONS + position_bucket(positions)
        return slope.index_select(0, surfaces) * positions.log() + 0.2 * steps.index_select(0, cells)
