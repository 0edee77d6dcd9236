"""DCF, the Double Correction Framework (He et al., KDD 2024): training on clicks of which some are false.

After each epoch the clicks are ranked by a cautious bound on their recent losses. In the next epoch the
highest share trains as non-clicks, and the share below it is left out. Ranking all clicks at once, not
those of a batch, keeps the shares exact however few clicks a batch holds and however many processes train.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus


@dataclass(frozen=True)
class Corrections:
    """DCF's three parts. With none of them it is T-CE, which drops the clicks of highest loss."""

    confirmed_loss: bool = True
    hard_sample_search: bool = True
    label_correction: bool = True


WINDOW = 3  # v: how many of a click's losses are averaged
VARIANCE = 0.01  # σ²: how much benefit of the doubt a click that was often dropped gets


class Denoiser:
    """The loss of a training run, with one row of state for each click, numbered from 0."""

    def __init__(
        self,
        clicks: int,
        epochs: int,
        strength: float,
        corrections: Corrections,
        device: torch.device | str = "cpu",
    ) -> None:
        if not 0 <= strength < 0.5:
            raise ValueError(f"The strength of denoising must be at least 0 and below 0.5, not {strength}")
        self._strength = strength
        self._corrections = corrections
        self._ramp = max(epochs // 2, 1)  # O
        self._epoch = 0  # i
        self._kept = torch.ones(clicks, device=device)  # d
        window = WINDOW if corrections.confirmed_loss else 1
        self._losses = torch.full((clicks, window), math.nan, device=device)
        # These three have one more place, which index -1 reaches: it stands for every non-click.
        self._logits = torch.full((clicks + 1,), -math.inf, device=device)
        self._weights = torch.ones(clicks + 1, device=device)
        self._labels = torch.ones(clicks + 1, device=device)
        self._labels[-1] = 0

    @property
    def dropped(self) -> Tensor:
        """For each click, whether it is now left out."""
        return self._weights[:-1] == 0

    @property
    def flipped(self) -> Tensor:
        """For each click, whether it now trains as a non-click."""
        return self._labels[:-1] == 0

    def loss(self, logits: Tensor, click_index: Tensor) -> Tensor:
        """Each row's corrected loss. `click_index` is the row's click, or -1 where it was not clicked."""
        logits = logits.float()
        self._logits[click_index] = logits.detach()
        return binary_cross_entropy_with_logits(
            logits, self._labels[click_index], self._weights[click_index], reduction="none"
        )

    def end_epoch(self) -> None:
        """Choose the clicks to flip and to drop next, afresh. Every process must call it."""
        self._epoch += 1
        self.start(self._strength)

    def start(self, strength: float) -> None:
        """Correct at this strength, by the losses of the epoch that has just ended."""
        self._strength = strength
        if not strength:
            return
        self._record_epoch()
        bound = self._cautious_bound()
        ever_seen = (~bound.isnan()).nonzero().squeeze(1)
        suspects = ever_seen[bound[ever_seen].argsort(descending=True, stable=True)]
        drops = int(len(suspects) * self._strength * min(self._epoch / self._ramp, 1))
        flips = drops if self._corrections.label_correction else 0
        self._labels[:-1] = 1
        self._weights[:-1] = 1
        self._labels[suspects[:flips]] = 0
        self._weights[suspects[flips : flips + drops]] = 0

    def _record_epoch(self) -> None:
        if dist.is_initialized():
            dist.all_reduce(self._logits, dist.ReduceOp.MAX)
        seen = self._logits[:-1] > -math.inf
        loss = softplus(-self._logits[:-1][seen])  # against the logged label, flipped or not
        if self._corrections.confirmed_loss:
            loss = torch.log1p(loss + loss**2 / 2)  # φ
        self._losses[seen] = torch.cat([self._losses[seen, 1:], loss[:, None]], dim=1)
        self._kept += seen & ~self.dropped
        self._logits.fill_(-math.inf)

    def _cautious_bound(self) -> Tensor:
        """ℓ* = μ − σ²(i + σ² log(2i) / i²) / (d − σ²); NaN for a click that has never been seen."""
        i = self._epoch
        variance = VARIANCE if self._corrections.hard_sample_search else 0.0
        doubt = variance * (i + variance * math.log(2 * i) / i**2) / (self._kept - variance)
        return self._losses.nanmean(dim=1) - doubt


def make_denoiser(
    kind: Literal["dcf", "tce", "none"],
    clicks: int,
    epochs: int,
    strength: float,
    device: torch.device | str = "cpu",
) -> Denoiser:
    """`strength` is the share of clicks dropped from half the epochs on; DCF flips as many again (R)."""
    corrections = Corrections() if kind == "dcf" else Corrections(False, False, False)
    return Denoiser(clicks, epochs, 0.0 if kind == "none" else strength, corrections, device)
