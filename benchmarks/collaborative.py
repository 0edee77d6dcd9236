"""The four collaborative filters of the DCF slides. Users and items share one numbering, users first.

N users and items, E embedding width.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH = 32
LAYERS = 3


class Graph:
    """The user-item graph, normalised by degree on both sides."""

    def __init__(self, pairs: Tensor, nodes: int) -> None:
        edges = torch.cat([pairs, pairs.flip(1)])
        source, self.target = edges[edges[:, 0].argsort(stable=True)].T.contiguous()
        degree = source.bincount(minlength=nodes)
        self.nodes = nodes
        self.offsets = degree.cumsum(0) - degree
        self.weights = (degree[source] * degree[self.target]).rsqrt()

    def multiply(self, x_NE: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.target, x_NE.contiguous(), self.offsets, mode="sum", per_sample_weights=self.weights
        )


class Propagate(torch.autograd.Function):
    """The graph is symmetric, so its gradient is the same fast product."""

    @staticmethod
    def forward(context: Any, x_NE: Tensor, graph: Graph) -> Tensor:
        context.graph = graph
        return graph.multiply(x_NE.detach())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.graph.multiply(gradients[0]), None


class Filter(nn.Module):
    """Scores a pair by the dot product of its nodes' vectors, unless a subclass says otherwise."""

    def __init__(self, graph: Graph, width: int = WIDTH) -> None:
        super().__init__()
        self.graph = graph
        self.embedding_NE = nn.Parameter(0.01 * torch.randn(graph.nodes, width))

    def propagate(self, x_NE: Tensor) -> Tensor:
        return Propagate.apply(x_NE, self.graph)  # type: ignore[no-any-return, no-untyped-call]

    def vectors(self) -> Tensor:
        return self.embedding_NE

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return (users * items).sum(-1)

    def logits(self, users: Tensor, items: Tensor) -> Tensor:
        """Of pairs of nodes."""
        found: Tensor = self(*self.vectors().index_select(0, torch.cat([users, items])).chunk(2))
        return found


class GMF(Filter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.output = nn.Linear(WIDTH, 1)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        logits: Tensor = self.output(users * items)
        return logits.squeeze(-1)


class NeuMF(Filter):
    """GMF on the first half of each vector, beside an MLP on the second."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, 2 * WIDTH)
        self.user, self.item = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH // 2), nn.ReLU(), nn.Linear(WIDTH // 2, 1))
        self.output = nn.Linear(WIDTH, 1, bias=False)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        (user_gmf, user_mlp), (item_gmf, item_mlp) = users.chunk(2, -1), items.chunk(2, -1)
        logits: Tensor = self.output(user_gmf * item_gmf) + self.mlp(
            self.user(user_mlp) + self.item(item_mlp)
        )
        return logits.squeeze(-1)


class LightGCN(Filter):
    def vectors(self) -> Tensor:
        total = layer = super().vectors()
        for _ in range(LAYERS):
            layer = self.propagate(layer)
            total = total + layer
        return total / (LAYERS + 1)


class NGCF(Filter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.sums = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self.products = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))

    def vectors(self) -> Tensor:
        layer = super().vectors()
        layers = [layer]
        for of_sum, of_product in zip(self.sums, self.products, strict=True):
            neighbours = self.propagate(layer)
            layer = functional.leaky_relu(of_sum(layer + neighbours) + of_product(layer * neighbours), 0.2)
            layers.append(functional.normalize(layer, dim=1))
        return torch.cat(layers, dim=1)
