"""DCF on RankLens with false clicks added before the cut, tested on the clean lists after it.

python -m benchmarks.false_clicks [events.jsonl.gz]
"""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import torch

from benchmarks import ranklens
from benchmarks.holdout import Holdout
from benchmarks.runs import CACHE, SEEDS, Figures, Runs, table
from feature_repo.offline.log import Log
from training.dataset import split_requests
from training.dcf import make_denoiser
from training.fit import STEPS_PER_EPOCH, Fit
from training.learn import learn
from training.recipe import recipe_for
from training.survey import Part

SHARES = (0.0, 0.1, 0.25)
STRENGTH = 0.05
DELAY = 5_000_000  # of every real click in RankLens, in microseconds


class NoisyLog(Holdout):
    """A `share` of the clicks before the cut are false, on items drawn evenly from those not clicked."""

    def __init__(self, clean: Holdout, share: float) -> None:
        super().__init__(self._messages_with_noise, clean.cut)
        self.clean, self.share = clean, share

    @cached_property
    def false_clicks(self) -> dict[tuple[str, str, str], int]:
        """The time of each, by user, impression and item."""
        clicks, skips = 0, dict[tuple[str, str, str], int]()
        for user, slate in Log(self.clean.settings).slates(until=self.cut):
            clicks += len(slate.clicks)
            if (timestamp := slate.timestamp + DELAY) < self.cut:
                skips |= {
                    (user, slate.impression_id, i): timestamp for i in slate.items if i not in slate.clicks
                }
        return dict(
            random.Random(0).sample(sorted(skips.items()), round(clicks * self.share / (1 - self.share)))
        )

    @cached_property
    def is_false(self) -> torch.Tensor:
        """For each click of the data set, in the denoiser's order."""
        return torch.tensor([click in self.false_clicks for click in in_denoisers_order(self)])

    def _messages_with_noise(self) -> Iterator[dict[str, Any]]:
        yield from self.clean.messages()
        for ids, timestamp in self.false_clicks.items():
            names = "user_id", "impression_id", "item_id"
            yield {"type": "click", "timestamp": timestamp} | dict(zip(names, ids, strict=True))


def in_denoisers_order(log: Holdout) -> Iterator[tuple[str, str, str]]:
    """The user, impression and item of each click of the data set."""
    events, window, split = Log(log.settings), log.settings.window, log.prepared.split
    for shard in split.shards:
        for user, _, slate in split_requests(events, window, split, log.cut, shard):
            for item in sorted(slate.joined(window), key=slate.items.index):
                yield user, slate.impression_id, item


def fixed(log: NoisyLog, kind: Literal["dcf", "tce", "none"], seed: int) -> Figures:
    recipe = replace(recipe_for(log.settings, seed), denoiser=kind, strength=STRENGTH)
    fit = Fit(log.prepared.dataset, recipe).run()
    chosen = {"False among dropped": fit.denoiser.dropped, "False among flipped": fit.denoiser.flipped}
    hits = {name: float(log.is_false[some].float().mean()) for name, some in chosen.items() if some.any()}
    fit.learn_the_rest()
    return log.test(fit.model) | hits | {"Strength": STRENGTH * (kind != "none"), "validation": -fit.loss}


def automatic(log: NoisyLog, seed: int) -> Figures:
    learned = learn(log.prepared.dataset, recipe_for(log.settings, seed), search=True)
    return log.test(learned.network) | {"Strength": learned.denoising.strength}


def cost(log: Holdout, seed: int) -> Figures:
    """The CPU time of DCF's loss and bookkeeping for one epoch, cross-entropy included, over an epoch's."""
    dataset = log.prepared.dataset
    fit = Fit(dataset, replace(recipe_for(log.settings, seed), strength=STRENGTH))
    denoiser = make_denoiser("dcf", dataset.clicks, 2, STRENGTH)
    click_index = torch.cat([torch.from_numpy(chunk.click_index) for chunk in dataset.chunks()])
    batches = [
        (torch.randn(len(some), requires_grad=True), some) for some in click_index.chunk(STEPS_PER_EPOCH)
    ]
    started = time.process_time()
    fit.epoch(Part.FIT)
    middle = time.process_time()
    for logits, some in batches:
        torch.autograd.backward(denoiser.loss(logits, some).sum())
    denoiser.end_epoch()
    return {"Share of an epoch": (time.process_time() - middle) / (middle - started)}


def report(clean: Holdout, runs: Runs, shares: Sequence[float] = SHARES, seeds: Sequence[int] = SEEDS) -> str:
    def repeated(name: str, run: Callable[[int], Figures]) -> dict[str, list[Figures]]:
        return {name: [runs.get(f"{name} seed {seed}", partial(run, seed)) for seed in seeds]}

    rows: dict[str, list[Figures]] = {}
    for share in shares:
        log = NoisyLog(clean, share)
        rows |= repeated(f"{share:.0%}, plain", partial(fixed, log, "none"))
        rows |= repeated(f"{share:.0%}, T-CE", partial(fixed, log, "tce"))
        rows |= repeated(f"{share:.0%}, DCF", partial(fixed, log, "dcf"))
        rows |= repeated(f"{share:.0%}, DCF automatic", partial(automatic, log))
    columns = ["Strength", "AUC", "NDCG@10", "Log loss", "False among flipped"]
    costs = repeated("DCF", partial(cost, clean))
    return table("False clicks", rows, columns) + "\n" + table("Cost", costs, ["Share of an epoch"])


if __name__ == "__main__":
    clean = Holdout(partial(ranklens.messages, ranklens.find_ranklens(__doc__)), ranklens.CUT)
    print(report(clean, Runs(CACHE / "false_clicks")))
