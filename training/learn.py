"""From a data set to a candidate: choose how strongly to denoise, then fit."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.special import logit

from slatewise.model.network import Network
from slatewise.objective import REVENUE
from training.backtest import predict_parts
from training.calibration import fit_calibration
from training.dataset import Dataset
from training.fit import Fit
from training.recipe import Recipe
from training.report import Denoising, Epoch
from training.survey import Part
from training.value import fit_value

STRENGTHS = 0.0, 0.02, 0.08
SEARCH_ROWS = 200_000
FIRST_DENOISED = 2  # of the epochs
FEWEST_CONFIRMED, MOST_CONFIRMED = 100, 0.95  # a number of clicks, and a share of them
CLEAR_GAIN = 0.0005  # the share of the validation loss that denoising must save to be used


@dataclass(frozen=True)
class Learned:
    network: Network  # has learned all but the GATE part: what the gate judges is what ships
    epochs: list[Epoch]
    denoising: Denoising


def learn(dataset: Dataset, recipe: Recipe, *, search: bool) -> Learned:
    """With `search`, the recipe's strength is replaced by the best of STRENGTHS."""
    fit, losses, confirmed = None, dict[float, float](), False
    if search and recipe.denoiser != "none" and recipe.epochs != 1:
        with TemporaryDirectory(dir=dataset.folder) as folder:
            fit, losses, confirmed = _search(_sample(dataset, Path(folder)), recipe)
        recipe = fit.recipe
    if fit is None or fit.dataset is not dataset:
        fit = Fit(dataset, recipe)
    fit.run()
    denoising = Denoising(
        recipe.denoiser,
        recipe.strength,
        dataset.clicks,
        int(fit.denoiser.dropped.sum()),
        int(fit.denoiser.flipped.sum()),
        losses,
        confirmed,
    )
    fit.learn_the_rest()
    network = fit.model.cpu()
    if REVENUE in network.goals:
        fit_value(network.value, dataset)
    return Learned(network, [Epoch(*losses) for losses in fit.curve], denoising)


def _search(dataset: Dataset, recipe: Recipe) -> tuple[Fit, dict[float, float], bool]:
    """The best strength's fit, which may be unfinished, each one's loss, and what `_losses` says of those.

    A strength that is behind after its first denoised epoch is given up, and so has cost that epoch alone.
    """
    first = Fit(dataset, replace(recipe, strength=0.0)).run(FIRST_DENOISED - 1)
    trials = (first.denoising(strength).run(FIRST_DENOISED) for strength in STRENGTHS)
    to_beat, confirmed = _losses(best := next(trials))
    losses = {best.recipe.strength: float(to_beat.mean())}
    for trial in trials:  # for as long as each is better than the one before
        early = _losses(trial)[0]
        losses[trial.recipe.strength] = float(early.mean())
        if early.mean() >= to_beat.mean():
            break
        own, others = (_losses(one.run())[0] for one in (trial, best))
        losses |= {best.recipe.strength: float(others.mean()), trial.recipe.strength: float(own.mean())}
        if not _clearly_lower(own, others):
            break
        best, to_beat = trial, early
    return best, losses, confirmed


def _losses(fit: Fit) -> tuple[np.ndarray, bool]:
    """Each validation row's loss, and whether only confirmed clicks count.

    A click that a goal followed was meant. The others may be noise, which would reward a model for learning
    it, so they are left out where the log has enough of the first kind.
    """
    rows = predict_parts(fit.model, fit.dataset, Part.VALIDATION)
    clicked, logits = rows["clicked"].to_numpy() > 0, logit(rows["ctr"].to_numpy().astype(float))
    confirmed = np.zeros(len(rows), bool)
    for goal in fit.model.goals:
        confirmed |= clicked & (rows[f"got.{goal}"].to_numpy() > 0)
    enough = bool(FEWEST_CONFIRMED <= confirmed.sum() < MOST_CONFIRMED * clicked.sum())
    if enough:
        kept = confirmed | ~clicked
        logits, clicked = logits[kept] + np.log(confirmed.sum() / clicked.sum()), confirmed[kept]
        slope, intercept, _ = fit_calibration(logits, clicked.astype(np.int8), np.ones(len(logits)))
        logits = slope * logits + intercept
    return np.logaddexp(0, logits) - clicked * logits, enough


def _clearly_lower(losses: np.ndarray, others: np.ndarray) -> bool:
    saved = others - losses
    return bool(saved.mean() > max(CLEAR_GAIN * others.mean(), 2 * saved.std() / np.sqrt(len(saved))))


def _sample(dataset: Dataset, folder: Path) -> Dataset:
    """The first users of the first chunk, or the data set itself where it is that small."""
    if dataset.count(Part.FIT) <= SEARCH_ROWS:
        return dataset
    chunk, sample = dataset.load(0), Dataset(dataset.schema, folder)
    fitted = (np.diff(chunk.examples.starts) * (chunk.parts == Part.FIT)).cumsum()
    sample.add(
        chunk.examples,
        chunk.outcomes,
        np.where((fitted > SEARCH_ROWS) & (chunk.parts == Part.FIT), Part.GATE, chunk.parts),
    )
    return sample
