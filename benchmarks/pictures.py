"""The DCIN article's two pictures, from models trained on simulated traffic. Writes to docs/images/.

python -m benchmarks.pictures
"""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from torch import Tensor

from benchmarks.article import fit, simulated
from benchmarks.holdout import Holdout
from benchmarks.rivals import DIN
from benchmarks.runs import Figures
from benchmarks.scenarios import SELECTED
from slatewise.features.batch import Batch, make_batch
from slatewise.model.network import Network, unit

ITEMS, CONTEXTS, CLICKS = 10, 100, 10


def draw(holdout: Holdout, folder: Path) -> Figures:
    dcin, din = (fit(holdout, model, 1, 0).model.eval() for model in (Network, DIN))
    assert isinstance(din, DIN)
    batch = make_batch(holdout.later.examples, np.arange(len(holdout.later.lists)))
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    with torch.no_grad():
        return _plot_interests(dcin, batch, folder / "interests.png") | _plot_weights(
            dcin, din, batch, folder / "weights.png"
        )


def _in_other_contexts(network: Network, batch: Batch, click: Tensor) -> tuple[Tensor, Tensor]:
    """One click's interest vectors with the neighbours of other clicks around it, and those neighbours."""
    rows = batch.click_rows[torch.randperm(len(batch.click_rows))[:CONTEXTS]]
    rows[:, 0] = batch.click_rows[click, 0]
    positions = batch.click_positions[click].expand(len(rows), -1)
    items = network.embed(batch.item, batch.tokens, batch.numbers)
    return network.encode(items, rows, positions), rows[:, 1:][:, positions[0, 1:] > 0]


def _plot_interests(dcin: Network, batch: Batch, path: Path) -> Figures:
    clicks = torch.randperm(len(batch.click_rows))[:ITEMS]
    vectors = torch.stack([_in_other_contexts(dcin, batch, click)[0] for click in clicks])
    points = TSNE(random_state=0).fit_transform(vectors.flatten(0, 1).numpy())
    figure = Figure((5, 4), layout="constrained")
    axes = figure.subplots()
    axes.scatter(points[:, 0], points[:, 1], c=np.arange(ITEMS).repeat(vectors.shape[1]), cmap="tab10", s=6)
    axes.set(title=f"{ITEMS} clicks, each in {CONTEXTS} contexts (t-SNE)", xticks=[], yticks=[])
    figure.savefig(path)
    within = vectors.var(1, correction=0).mean() / vectors.flatten(0, 1).var(0, correction=0).mean()
    return {"Share of variance due to context": float(within)}


def _plot_weights(dcin: Network, din: DIN, batch: Batch, path: Path) -> Figures:
    """The first user with enough clicks, and the first item of their list as the target."""
    chosen = int(((batch.history >= 0).sum(1) >= CLICKS).nonzero()[0])
    clicks, target = batch.history[chosen, :CLICKS], batch.rows[batch.list_of == chosen][:1]
    items, din_items = (model.embed(batch.item, batch.tokens, batch.numbers) for model in (dcin, din))
    varied, neighbours = _in_other_contexts(dcin, batch, clicks[0])
    interests = dcin.encode(items, batch.click_rows[clicks], batch.click_positions[clicks]).repeat(
        len(varied), 1, 1
    )
    interests[:, 0] = varied
    present = torch.ones(interests.shape[:2], dtype=torch.bool)
    weights = dcin.imm(unit(items[target]).expand(len(varied), 1, -1), interests, present)[1][:, 0, 0]
    flat = din.weights(din_items[target][None], din_items[batch.click_rows[clicks, 0]][None], present[:1])[
        0, 0, 0
    ]
    likeness = torch.cosine_similarity(items[neighbours], items[batch.click_rows[clicks[0], 0]], -1).mean(1)

    figure = Figure((5, 4), layout="constrained")
    axes = figure.subplots()
    axes.scatter(likeness, weights, s=10, label="DCIN")
    axes.axhline(float(flat), color="tab:green", label="DIN")
    axes.set(
        title=f"One click's weight among {CLICKS}", xlabel="Mean cosine between the click and its neighbours"
    )
    axes.legend()
    figure.savefig(path)
    return {"Lowest weight": float(weights.min()), "Highest weight": float(weights.max())}


if __name__ == "__main__":
    print(draw(simulated(SELECTED), Path("docs/images")))
