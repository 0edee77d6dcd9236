"""The three modules of the Deep Context Interest Network (Meituan), each beside its equation.

Shapes: C clicks, M context items, L lines of targets, W targets in a line, H clicks in a history,
D the embedding width, E the width of an interest vector.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

POSITIONS = 64
OFFSETS = 32


def position_bucket(positions: Tensor) -> Tensor:
    """Positions up to 32 have a bucket each; deeper ones share, four buckets to a doubling."""
    deep = 12.0001 + 4 * positions.clamp(min=32).float().log2()  # log2(64) may come out just under 6
    return torch.minimum(positions, deep.long()).clamp(max=POSITIONS - 1)


def masked_softmax(scores: Tensor, present: Tensor) -> Tensor:
    """Over the last axis. Where nothing is present every weight is 0."""
    kept = present.to(scores.dtype)  # sums and products take half the time of `masked_fill`
    return (scores + (kept - 1) * 1e30).softmax(-1) * kept


def weighted_sum(weights: Tensor, vectors: Tensor) -> Tensor:
    """[C, M], [C, M, D] -> [C, D]."""
    return (weights[..., None] * vectors).sum(1)


class PCAM(nn.Module):
    """Position-aware context aggregation. With x = [e ; position embedding]:

    α_j = W_Q x_c · W_K x_dj + b[p − q_j]        v = Σ softmax(α)_j W_V e_dj
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.position = nn.Parameter(torch.randn(POSITIONS, width) * 0.05)
        self.query = nn.Linear(2 * width, width, bias=False)
        self.key = nn.Linear(2 * width, width, bias=False)
        self.value = nn.Linear(width, 2 * width, bias=False)
        self.offset = nn.Parameter(torch.zeros(2 * OFFSETS + 1, 1))

    def forward(self, e_c: Tensor, p: Tensor, e_d: Tensor, q: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[C, D], [C], [C, M, D], [C, M] (0 marks padding) -> x_c and v, both [C, 2D], and softmax(α)."""
        x_c = torch.cat([e_c, embedding(position_bucket(p), self.position)], -1)
        # W_K moves to the query's side and W_V outside the sum, so neither is applied per context item.
        to_item, to_position = (self.query(x_c) @ self.key.weight).chunk(2, -1)
        alpha = (
            (e_d * to_item[:, None]).sum(-1)
            + (to_position @ self.position.T).gather(1, position_bucket(q))
            + self.offset.T.expand(q.shape[0], -1).gather(
                1, (p[:, None] - q).clamp(-OFFSETS, OFFSETS) + OFFSETS
            )
        )
        weights = masked_softmax(alpha, q > 0)
        return x_c, self.value(weighted_sum(weights, e_d)), weights


class FCFM(nn.Module):
    """Feedback-context fusion: I = MLP([x_c ; v ; x_c − v ; x_c ∗ v])."""

    def __init__(self, width: int, interest_width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(8 * width, 64), nn.ReLU(), nn.Linear(64, interest_width), nn.ReLU()
        )

    def forward(self, x_c: Tensor, v: Tensor) -> Tensor:
        """[C, 2D], [C, 2D] -> [C, E]."""
        interests: Tensor = self.mlp(torch.cat([x_c, v, x_c - v, x_c * v], -1))
        return interests


class IMM(nn.Module):
    """Interest matching: U = Σ softmax(e_t · I)_i I_i."""

    def forward(self, e_t: Tensor, interests: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
        """[L, W, E], [L, H, E], [L, H] unless all are -> U [L, W, E] and the weights [L, W, H]."""
        scores = e_t @ interests.transpose(1, 2)
        weights = scores.softmax(-1) if present is None else masked_softmax(scores, present[:, None])
        return weights @ interests, weights
