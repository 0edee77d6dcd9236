"""The other baselines of the DCF slides' table, on GMF and the split of `benchmarks.movielens`.

python -m benchmarks.dcf_peers [WHEEL]

Each peer gives its scores after some epochs, and like DCF has three trials of its main setting.
B pairs in a batch, E embedding width, U users, I items.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, logsigmoid, normalize

from benchmarks.collaborative import GMF, WIDTH, Filter, Graph
from benchmarks.movielens import SCHEDULES, Ratings, at_best_epoch, ratings_from_arguments, score_all
from benchmarks.runs import CACHE, SEEDS, Figures, Runs, table

Epochs = Iterator[tuple[int, Tensor]]
Peer = Callable[[Ratings, float], Epochs]


def wrmf(ratings: Ratings, confidence: float) -> Epochs:
    """Least squares over all pairs, with more weight on clicks (Hu, Koren and Volinsky, 2008).

    GMF's output layer can be folded into the vectors, so alternating least squares fits the same model.
    """

    def solve(clicks_UI: Tensor, items_IE: Tensor) -> Tensor:
        squares = (items_IE[:, :, None] * items_IE[:, None]).flatten(1)
        normal_UEE = ((1 + confidence * clicks_UI) @ squares).unflatten(1, (WIDTH, WIDTH))
        ridge = 10 * (1 + confidence) * torch.eye(WIDTH)
        return torch.linalg.solve(normal_UEE + ridge, (1 + confidence) * clicks_UI @ items_IE)

    clicks, items = ratings.trained.float(), 0.1 * torch.randn(ratings.items, WIDTH)
    for epoch in range(1, 16):
        users = solve(clicks, items)
        items = solve(clicks.T, users)
        yield epoch, users @ items.T


def wbpr(ratings: Ratings, exponent: float) -> Epochs:
    """Pairwise ranking against unrated items drawn by popularity (Gantner and others, 2012)."""
    model, chances = _new(GMF, ratings), (1.0 + ratings.trained.sum(0)) ** exponent

    def loss(users: Tensor, clicked: Tensor, unrated: Tensor) -> Tensor:
        return -logsigmoid(model.logits(users, clicked) - model.logits(users, unrated)).mean()

    return _fit(ratings, [model], loss, chances)


def deca(ratings: Ratings, trust: float) -> Epochs:
    """Two models must agree on the true taste, and two more learn how clicks follow it (Wang, 2022).

    Steps alternate between doubting the clicks and doubting the others. `trust` is C, the price of doubting
    the side that a step takes as it stands.
    """
    model, steps = _new(GMF, ratings), count()
    second, click_if_disliked, click_if_liked = others = [_new(Filter, ratings) for _ in range(3)]

    def loss(users: Tensor, clicked: Tensor, unrated: Tensor) -> Tensor:
        pairs = users.repeat(2), torch.cat([clicked, unrated])
        is_click = torch.arange(2 * len(users)) < len(users)
        own, other = model.logits(*pairs), second.logits(*pairs)
        liked, sign = own.sigmoid(), 2.0 * is_click - 1
        if next(steps) % 2:
            misfit = trust * (1 - liked) * is_click - liked * logsigmoid(sign * click_if_liked.logits(*pairs))
        else:
            misfit = trust * liked * ~is_click - (1 - liked) * logsigmoid(
                sign * click_if_disliked.logits(*pairs)
            )
        # The divergence of two coins. The authors' setting for GMF on this log takes it one way only.
        divergence = other.sigmoid() * (other - own) + logsigmoid(-other) - logsigmoid(-own)
        return (misfit + divergence).mean()

    return _fit(ratings, [model, *others], loss)


def bod(ratings: Ratings, uniformity: float) -> Epochs:
    """A generator weighs each pair, so that two losses pull the model the same way (Wang and others, 2023).

    The model learns from both weighted losses, BPR and alignment. The generator has one step an epoch.
    """
    model, steps = _new(GMF, ratings), count()
    nn.init.ones_(model.output.weight)  # so that vectors which align also score high
    generator = nn.Sequential(nn.Linear(2 * WIDTH, 64), nn.ReLU(), nn.Linear(64, 1), nn.Sigmoid())
    optimizer = torch.optim.Adam(generator.parameters())
    steps_an_epoch = -(-len(ratings.clicks) // SCHEDULES[GMF][1])

    def both_losses(users_BE: Tensor, clicked_BE: Tensor, unrated_BE: Tensor) -> tuple[Tensor, Tensor]:
        up, down = (
            generator(torch.cat([users_BE, one], 1).detach())[:, 0] for one in (clicked_BE, unrated_BE)
        )
        bpr = -logsigmoid(up * model(users_BE, clicked_BE) - down * model(users_BE, unrated_BE))
        return bpr.mean(), (up * (2 - 2 * cosine_similarity(users_BE, clicked_BE))).mean()

    def loss(*nodes: Tensor) -> Tensor:
        vectors = model.vectors().index_select(0, torch.cat(nodes)).chunk(3)
        if next(steps) % steps_an_epoch == 0:
            pulls = (
                torch.autograd.grad(one, model.vectors(), create_graph=True)[0]
                for one in both_losses(*vectors)
            )
            optimizer.zero_grad()
            (1 - cosine_similarity(*pulls, dim=0)).sum().backward(
                inputs=[*generator.parameters()], retain_graph=True
            )
            optimizer.step()
        return sum(both_losses(*vectors), uniformity * sum(map(_crowding, vectors)) / len(vectors))

    return _fit(ratings, [model], loss)


def _crowding(vectors_BE: Tensor) -> Tensor:
    """Lowest when directions are spread evenly. Some of a shuffled batch stand for all of it."""
    units = normalize(vectors_BE[:256])
    return (4 * units @ units.T - 4).exp().mean().log()


def _new(kind: type[Filter], ratings: Ratings) -> Filter:
    return kind(Graph(ratings.clicks, ratings.users + ratings.items))


def _fit(
    ratings: Ratings, models: list[Filter], loss: Callable[..., Tensor], chances: Tensor | None = None
) -> Epochs:
    """On GMF's schedule. `loss` gets users, an item that each clicked, and one that they have not rated."""
    epochs, batch, rate = SCHEDULES[GMF]
    optimizer = torch.optim.Adam(nn.ModuleList(models).parameters(), rate, fused=True)
    chances = torch.ones(ratings.items) if chances is None else chances
    for epoch in range(1, epochs + 1):
        unrated = ratings.unrated(partial(chances.multinomial, replacement=True)) + ratings.users
        for triples in torch.column_stack([ratings.clicks, unrated])[torch.randperm(len(unrated))].split(
            batch
        ):
            optimizer.zero_grad()
            loss(*triples.T).backward()
            optimizer.step()
        if epoch % 4 == 0:
            yield epoch, score_all(models[0], ratings)


PEERS: dict[str, tuple[Peer, tuple[float, ...]]] = {
    "WRMF": (wrmf, (0.3, 1, 3)),
    "WBPR": (wbpr, (0.1, 0.25, 0.5)),
    "DeCA": (deca, (10, 100, 1000)),
    "BOD": (bod, (0.1, 0.25, 0.5)),
}


def run(ratings: Ratings, peer: Peer, trial: float, seed: int) -> Figures:
    torch.manual_seed(seed)
    return at_best_epoch(ratings, peer(ratings, trial))


if __name__ == "__main__":
    ratings, runs = ratings_from_arguments(__doc__), Runs(CACHE / "movielens")
    rows = {
        f"GMF, {name}": runs.tuned(name, partial(run, ratings, peer), trials, SEEDS)
        for name, (peer, trials) in PEERS.items()
    }
    print(table("Model", rows, ["R@5", "R@20", "N@5", "N@20", "trial", "epoch"]))
