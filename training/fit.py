"""The training loop. Its unit is a list, and each click is encoded once per batch."""

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.swa_utils import get_ema_multi_avg_fn

from slatewise import progress
from slatewise.features.arrays import POPULARITY
from slatewise.features.batch import Batch, displays_of, make_batch
from slatewise.features.blocks.order import ORDER
from slatewise.features.schema import Ints, Schema
from slatewise.model.factors import Blinds
from slatewise.model.network import Network
from slatewise.model.sizes import Sizes
from training import processes
from training.backtest import batches
from training.calibration import fit_calibration
from training.dataset import Chunk, Dataset
from training.dcf import make_denoiser
from training.heads import heads
from training.optimizer import AdamW, Group
from training.recipe import Recipe
from training.standardize import standardize
from training.survey import Part
from training.threads import Threads

STEPS_PER_EPOCH = 75
BATCH_ROWS = 128, 8192
RUN = 4  # consecutive lists, mostly one user's, stay together: they share most of their clicks
DRAWS = 4096  # for each step. Lists and items take theirs by number, so a batch can be cut in any way
MAX_EPOCHS = 40
RAMP_EPOCHS = 4  # stands for the length of a run that ends when validation stops improving
# How many outcomes a head's own level is worth beside the validation lists'. DCF lowers the click's, and a
# goal has few outcomes among the newest lists.
TRUST = 10, 200
GAIN = 0.0005  # the share of the validation loss that counts as an improvement
STEADY_CLICKS = 20_000  # with fewer, one epoch without an improvement may be chance


class Fit:
    """One network being fitted. `model` is what it has to show: averaged weights, calibrated."""

    def __init__(
        self, dataset: Dataset, recipe: Recipe, make_network: Callable[[Schema, Sizes], Network] = Network
    ) -> None:
        torch.manual_seed(recipe.seed)
        self.dataset, self.recipe, self._device = dataset, recipe, processes.device()
        self._random = np.random.default_rng(recipe.seed)  # draws alike in every process
        self._hiding = torch.Generator().manual_seed(recipe.seed)
        self._network = make_network(dataset.schema, recipe.sizes)
        standardize(self._network, dataset)
        self._network.to(self._device)
        self.model = copy.deepcopy(self._network)
        self._network.tower.precision = torch.bfloat16 if recipe.bf16 else torch.float32

        rows = dataset.count(Part.FIT)
        self._batch_rows = recipe.batch_rows or int(np.clip(rows / STEPS_PER_EPOCH, *BATCH_ROWS))
        self._steps, self._epoch_steps = 0, max(1, rows // self._batch_rows)
        self._optimizer = AdamW(*self._groups())
        self._weights = list(self._network.parameters())
        self._averaged = list(self.model.parameters()), self._weights
        self._decay = self._retention()
        self.denoiser = make_denoiser(
            recipe.denoiser, dataset.clicks, recipe.epochs or RAMP_EPOCHS, recipe.strength, self._device
        )
        blinds = Blinds(dataset.schema, torch.from_numpy)
        self._hidden = [blinds.columns(factor).nonzero()[:, 0] for factor in (ORDER, POPULARITY)]
        self.curve: list[tuple[float, float]] = []  # each epoch's training and validation loss
        self._best: dict[str, Any] = {}

    @property
    def loss(self) -> float:
        return min(validation for _, validation in self.curve)

    def run(self, epochs: int = sys.maxsize) -> Fit:
        """Go on with the FIT part, up to so many epochs in all or until the VALIDATION part stops improving.

        At that end `model` is the best epoch's.
        """
        while len(self.curve) < epochs and not self._is_finished():
            training_loss = self.epoch(Part.FIT)
            self.curve.append((training_loss, self._calibrate()))
            if not processes.rank():
                progress.note(f"epoch {len(self.curve)}: validation loss {self.curve[-1][1]:.4f}")
            if self.curve[-1][1] == self.loss:
                self._best = copy.deepcopy(self.model.state_dict())
        if self._is_finished():
            self.model.load_state_dict(self._best)
        return self

    def denoising(self, strength: float) -> Fit:
        """A copy of a plain fit after its first epoch, which is the same at every strength."""
        other = copy.deepcopy(self, {id(self.dataset): self.dataset})
        other.recipe = replace(self.recipe, strength=strength)
        other.denoiser.start(strength)
        return other

    def learn_the_rest(self) -> None:
        """Go on from `model` with the VALIDATION part, mixed with as many again of the lists before it."""
        self._network.load_state_dict(self.model.state_dict())
        self.epoch(Part.VALIDATION, self.dataset.count(Part.VALIDATION) / self.dataset.count(Part.FIT))
        # The slopes need lists that the model has not learned from, so they stay.
        self._calibrate(self.model.calibration[0].tolist())

    def epoch(self, part: Part, replayed: float = 0) -> float:
        """One pass over `part` and a share of the FIT part. Returns the mean loss."""
        self._network.train()
        total, seen = torch.zeros((), device=self._device), 0
        bar = progress.bar(None, "Fitting", self.dataset.count(part), " rows", hidden=processes.rank() > 0)
        with bar, Threads(self._batch_rows // processes.count(), self._device) as threads:
            for chunk, lists in self._batches(part, replayed):
                draws = torch.rand(2, DRAWS, generator=self._hiding)
                own = np.array_split(lists, processes.count())[processes.rank()]
                found = threads.map(partial(self._gradients, chunk, draws), own)
                for losses, _ in found:
                    total, seen = total + losses.sum(), seen + len(losses)
                self._step([gradients for _, gradients in found])
                bar.update(len(displays_of(chunk.examples, lists)))
        self.denoiser.end_epoch()
        return float(total) / max(seen, 1)

    def _batches(self, part: Part, replayed: float) -> Iterator[tuple[Chunk, Ints]]:
        for number in self._random.permutation(len(self.dataset.rows)):
            chunk = self.dataset.load(number)
            again = (chunk.parts == Part.FIT) & (self._random.random(len(chunk.parts)) < replayed)
            lists = np.flatnonzero((chunk.parts == part) | again)
            run = max(1, min(RUN, self._batch_rows * len(chunk.parts) // (32 * len(chunk.click_index))))
            order = self._random.permutation(len(lists)).repeat(run)[: len(lists)].argsort(kind="stable")
            for group in batches(chunk.examples, lists[order], self._batch_rows):
                yield chunk, group

    def _gradients(self, chunk: Chunk, draws: Tensor, lists: Ints) -> tuple[Tensor, Sequence[Tensor]]:
        """Each display's loss, and each weight's gradient."""
        losses = self._losses(chunk, draws, lists)
        mean = losses.sum() / self._batch_rows
        return losses.detach(), torch.autograd.grad(mean, self._weights, materialize_grads=True)

    def _losses(self, chunk: Chunk, draws: Tensor, lists: Ints) -> Tensor:
        batch = self._partly_hidden(make_batch(chunk.examples, lists), draws, lists).to(self._device)
        found = heads(self._network, batch, chunk, lists)
        click_index = torch.from_numpy(chunk.click_index[displays_of(chunk.examples, lists)])
        logits = found.thinned()
        losses = self.denoiser.loss(logits[:, 0], click_index.to(self._device))
        if self._network.goals:
            goals = binary_cross_entropy_with_logits(logits[:, 1:], found.labels[:, 1:], reduction="none")
            losses = losses + goals.sum(1)
        return losses * found.weight[:, 0]

    def _partly_hidden(self, batch: Batch, draws: Tensor, lists: Ints) -> Batch:
        """Some lists lose their order and some items their past, so that the model can do without either."""
        unordered = (draws[0, lists % DRAWS] < self.recipe.unordered)[batch.list_of]
        new = draws[1, batch.item % DRAWS] < self.recipe.new_items
        for displays, columns in zip((unordered, new[batch.rows]), self._hidden, strict=True):
            batch.features[displays.nonzero(), columns] = 0
        return batch._replace(item=batch.item * ~new, ranks=batch.ranks * ~unordered)

    def _is_finished(self) -> bool:
        if self.recipe.epochs or len(self.curve) == MAX_EPOCHS:
            return len(self.curve) == (self.recipe.epochs or MAX_EPOCHS)
        patience = 1 if self.dataset.clicks >= STEADY_CLICKS else 2
        losses = [validation for _, validation in self.curve]
        return len(losses) > patience and not min(losses[-patience:]) < (1 - GAIN) * min(losses[:-patience])

    @torch.no_grad()
    def _step(self, parts: list[Sequence[Tensor]]) -> None:
        """`parts` are the threads' gradients. A process that had no share of the batch has none."""
        parts = parts or [list(map(torch.zeros_like, self._weights))]
        gradients = [reduce(torch.add, own).contiguous() for own in zip(*parts, strict=True)]
        for table, retained in self._decay:
            table.mul_(retained)
        self._optimizer.step(dict(zip(self._weights, processes.summed(gradients), strict=True)))
        self._steps += 1
        span = min(self.recipe.averaging * self._epoch_steps, self._steps / 3)
        average = get_ema_multi_avg_fn(1 - 1 / max(span, 1))
        average(*self._averaged, self._steps)

    @torch.no_grad()
    def _calibrate(self, slopes: list[float] | None = None) -> float:
        """Each head, on the VALIDATION part. Returns the loss for a displayed item."""
        found = [
            heads(self.model.eval(), make_batch(chunk.examples, lists).to(self._device), chunk, lists)
            for chunk in self.dataset.chunks()
            for lists in batches(chunk.examples, chunk.lists(Part.VALIDATION))
        ]
        logits, labels, observed, weight = (
            torch.cat(column).T.cpu().numpy() for column in zip(*found, strict=True)
        )
        fitted = [
            fit_calibration(
                logits[at, rows],
                labels[at, rows],
                observed[at, rows],
                slopes[at] if slopes else None,
                TRUST[at > 0],
            )
            for at, rows in enumerate(observed * weight > 0)
        ]
        table = torch.tensor(processes.from_first(fitted), dtype=torch.float64).T
        self.model.calibration.copy_(table[:2])
        return float(table[2].sum()) / self.dataset.count(Part.VALIDATION)

    def _groups(self) -> list[Group]:
        """Embeddings have a decay of their own. Offsets have far to move."""
        rate = self.recipe.learning_rate
        decay = self.recipe.decay * min(1, STEPS_PER_EPOCH / self._epoch_steps) ** 0.5
        tables, offsets = Group([], rate, 0), Group([], max(rate, 0.01), 0)
        wide, layers = Group([], rate, decay), Group([], rate * self.recipe.layer_speed, decay)
        for name, weight in self._network.named_parameters():
            is_table, is_offset = name.endswith(("ids", "tokens")), name.startswith(("base", "position"))
            group = tables if is_table else offsets if is_offset else wide if name == "wide" else layers
            group.weights.append(weight)
        return [tables, offsets, wide, layers]

    def _retention(self) -> list[tuple[Tensor, Tensor]]:
        """Each table of embeddings, and the share of each row that a step leaves.

        An embedding with few clicks behind it must decay fast, or it learns them by heart.
        """
        network, recipe = self._network, self.recipe
        tables = network.ids, network.item_fields.tokens, network.request_fields.tokens
        displays = [np.zeros(len(table)) for table in tables]
        for chunk in self.dataset.chunks():
            examples = chunk.examples
            of_row, of_list = (
                np.bincount(examples.rows, minlength=len(examples.item)),
                np.diff(examples.starts),
            )
            ids = (examples.item * (examples.item < len(network.ids)))[:, None]
            uses = (ids, of_row), (examples.tokens, of_row), (examples.request_tokens, of_list)
            for total, (tokens, times) in zip(displays, uses, strict=True):
                total += np.bincount(tokens.ravel(), times.repeat(tokens.shape[1]), len(total))
        rates = (
            recipe.table_decay
            / self._epoch_steps
            / np.sqrt(1 + count * self.dataset.schema.click_rate / recipe.few_clicks)
            for count in displays
        )
        return [
            (table, torch.tensor(1 - rate.clip(max=0.1)).to(table)[:, None])
            for table, rate in zip(tables, rates, strict=True)
        ]
