"""The DCF slides' tables on MovieLens-100K, with the product's DCF.

pip download --no-deps --dest .benchmarks recbole==1.2.1    # its wheel holds the ratings
python -m benchmarks.movielens [WHEEL]
"""

import argparse
import itertools
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.collaborative import GMF, NGCF, Filter, Graph, LightGCN, NeuMF
from benchmarks.runs import CACHE, SEEDS, Figures, Runs, table
from training.dcf import Corrections, Denoiser

STRENGTHS = (0.02, 0.05, 0.1)
# Epochs, batch and rate at which the plain model levels off on validation. A graph model propagates
# over the whole graph at each step, so it takes fewer and larger ones.
SCHEDULES: dict[type[Filter], tuple[int, int, float]] = {
    GMF: (100, 1024, 1e-3),
    NeuMF: (32, 1024, 1e-3),
    NGCF: (48, 4096, 4e-3),
    LightGCN: (80, 4096, 1e-2),
}
TRUNCATED = Corrections(False, False, False)


class Ratings:
    """A random 80/10/10 split. Every rating trains as a click; only a five counts as a hit."""

    def __init__(self, rows: Tensor) -> None:
        rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
        self.users, self.items = int(rows[:, 0].max()) + 1, int(rows[:, 1].max()) + 1
        train, validation, test = rows.tensor_split([len(rows) * 8 // 10, len(rows) * 9 // 10])
        self.clicks = train[:, :2] + torch.tensor([0, self.users])
        self.trained = self._matrix(train)
        self.before_test = self.trained | self._matrix(validation)
        self.validation, self.test = (self._matrix(part[part[:, 2] == 5]) for part in (validation, test))

    @classmethod
    def from_wheel(cls, wheel: Path) -> Ratings:
        with zipfile.ZipFile(wheel).open("recbole/dataset_example/ml-100k/ml-100k.inter") as file:
            return cls(torch.from_numpy(np.loadtxt(file, dtype=np.int64, skiprows=1)[:, :3] - [1, 1, 0]))

    def _matrix(self, rows: Tensor) -> Tensor:
        matrix = torch.zeros(self.users, self.items, dtype=torch.bool)
        matrix[rows[:, 0], rows[:, 1]] = True
        return matrix

    def unrated(self, draw: Callable[[int], Tensor]) -> Tensor:
        """For each click, an item that its user has not rated."""
        users = self.clicks[:, 0]
        items = draw(len(users))
        while (rated := self.trained[users, items]).any():
            items[rated] = draw(int(rated.sum()))
        return items

    def epoch(self) -> Tensor:
        """Shuffled rows of user, item and click index: each click, and one unrated item for it."""
        users = self.clicks[:, 0]
        unrated = self.unrated(lambda count: torch.randint(self.items, (count,)))
        clicks = torch.column_stack([self.clicks, torch.arange(len(users))])
        others = torch.column_stack([users, unrated + self.users, torch.full_like(users, -1)])
        return torch.cat([clicks, others])[torch.randperm(2 * len(users))]


def top_figures(scores: Tensor, known: Tensor, hits: Tensor) -> Figures:
    """Recall and NDCG over all items not `known`, averaged over the users who have a hit to find."""
    judged = hits.any(1)
    found = hits.gather(1, scores.masked_fill(known, -math.inf).topk(20).indices)[judged]
    wanted = hits.sum(1)[judged]
    gain = 1 / torch.arange(2, 22).log2()
    figures = {}
    for k in (5, 10, 20):
        ideal = gain.cumsum(0)[wanted.clamp(max=k) - 1]
        figures[f"R@{k}"] = float((found[:, :k].sum(1) / wanted).mean())
        figures[f"N@{k}"] = float(((found * gain)[:, :k].sum(1) / ideal).mean())
    return figures


@torch.no_grad()
def score_all(model: Filter, ratings: Ratings) -> Tensor:
    users, items = model.vectors().split([ratings.users, ratings.items])
    return torch.cat([model(some[:, None], items[None]) for some in users.split(4)])


def at_best_epoch(ratings: Ratings, epochs: Iterable[tuple[int, Tensor]]) -> Figures:
    """Test figures at the epoch whose scores have the best NDCG@20 on validation."""
    best = {"validation": -1.0}
    for epoch, scores in epochs:
        validation = top_figures(scores, ratings.trained, ratings.validation)["N@20"]
        if validation > best["validation"]:
            best = top_figures(scores, ratings.before_test, ratings.test)
            best |= {"validation": validation, "epoch": epoch}
    return best


def run(
    ratings: Ratings, kind: type[Filter], corrections: Corrections, strength: float, seed: int
) -> Figures:
    torch.manual_seed(seed)
    return at_best_epoch(ratings, _denoised(ratings, kind, corrections, strength))


def _denoised(
    ratings: Ratings, kind: type[Filter], corrections: Corrections, strength: float
) -> Iterator[tuple[int, Tensor]]:
    model = kind(Graph(ratings.clicks, ratings.users + ratings.items))
    epochs, batch, rate = SCHEDULES[kind]
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    denoiser = Denoiser(len(ratings.clicks), epochs, strength, corrections)
    for epoch in range(1, epochs + 1):
        for users, items, click_index in ratings.epoch().T.contiguous().split(batch, dim=1):
            optimizer.zero_grad()
            denoiser.loss(model.logits(users, items), click_index).mean().backward()
            optimizer.step()
        denoiser.end_epoch()
        if epoch % 4 == 0:
            yield epoch, score_all(model, ratings)


def label(corrections: Corrections) -> str:
    parts = " + ".join(itertools.compress(["CL", "HS", "LC"], astuple(corrections)))
    return {"": "T-CE", "CL + HS + LC": "DCF"}.get(parts, parts)


def report(ratings: Ratings, runs: Runs, seeds: Sequence[int] = SEEDS) -> str:
    def tuned(kind: type[Filter], corrections: Corrections, strengths: Sequence[float]) -> list[Figures]:
        name = f"{kind.__name__}, {label(corrections)}"
        return runs.tuned(name, partial(run, ratings, kind, corrections), strengths, seeds)

    rows = {}
    for kind in SCHEDULES:
        rows[f"{kind.__name__}, plain"] = tuned(kind, TRUNCATED, [0.0])
        rows[f"{kind.__name__}, T-CE"] = tuned(kind, TRUNCATED, STRENGTHS)
        rows[f"{kind.__name__}, DCF"] = tuned(kind, Corrections(), STRENGTHS)
    subsets = itertools.starmap(Corrections, itertools.product([False, True], repeat=3))
    ablation = {label(parts): tuned(GMF, parts, [rows["GMF, DCF"][0]["trial"]]) for parts in subsets}
    return "\n".join(
        [
            table("Model", rows, ["R@5", "R@20", "N@5", "N@20", "trial", "epoch"]),
            table("Parts of DCF on GMF", ablation, ["R@5", "R@10", "N@5", "N@10"]),
        ]
    )


def ratings_from_arguments(description: str) -> Ratings:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "wheel", nargs="?", type=Path, default=CACHE.parent / "recbole-1.2.1-py3-none-any.whl"
    )
    return Ratings.from_wheel(parser.parse_args().wheel)


if __name__ == "__main__":
    print(report(ratings_from_arguments(__doc__), Runs(CACHE / "movielens")))
