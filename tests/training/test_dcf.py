import itertools
import math
import random

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing

from training.dcf import VARIANCE, WINDOW, Corrections, Denoiser, make_denoiser

CLICKS, EPOCHS, STRENGTH = 200, 7, 0.2


class Slides:
    """The slides' equations, one sample at a time."""

    def __init__(self, corrections):
        self.parts = corrections
        self.history = {click: [] for click in range(CLICKS)}
        self.kept = dict.fromkeys(range(CLICKS), 1)
        self.dropped, self.flipped = set(), set()

    def loss(self, logit, click):
        p = 1 / (1 + math.exp(-logit))
        if click < 0:
            return -math.log(1 - p)
        self.history[click].append(-math.log(p))
        if click in self.dropped:
            return 0.0
        self.kept[click] += 1
        return -math.log(1 - p if click in self.flipped else p)

    def bound(self, click, i):
        mean = self.history[click][-1]
        if self.parts.confirmed_loss:
            recent = self.history[click][-WINDOW:]
            mean = sum(math.log(1 + loss + loss**2 / 2) for loss in recent) / len(recent)
        s2 = VARIANCE * self.parts.hard_sample_search
        return mean - s2 * (i + s2 * math.log(2 * i) / i**2) / (self.kept[click] - s2)

    def end_epoch(self, i):
        ranked = sorted((c for c in self.history if self.history[c]), key=lambda c: -self.bound(c, i))
        count = int(len(ranked) * min(i * STRENGTH / (EPOCHS // 2), STRENGTH) + 1e-9)
        self.flipped = set(ranked[:count]) if self.parts.label_correction else set()
        self.dropped = set([c for c in ranked if c not in self.flipped][:count])


def epoch_rows(epoch):
    """Nine clicks in ten among as many non-clicks. The losses lie close, so that every term decides ranks."""
    draw = random.Random(epoch)
    clicks = draw.sample(range(CLICKS), CLICKS * 9 // 10) + [-1] * CLICKS
    draw.shuffle(clicks)
    return torch.tensor([draw.gauss(-1, 0.2) for _ in clicks]), torch.tensor(clicks)


def members(mask):
    return set(mask.nonzero().flatten().tolist())


@pytest.mark.parametrize("parts", list(itertools.product([False, True], repeat=3)), ids=str)
def test_follows_the_slides(parts):
    denoiser, slides = Denoiser(CLICKS, EPOCHS, STRENGTH, Corrections(*parts)), Slides(Corrections(*parts))
    for epoch in range(1, EPOCHS + 1):
        for logits, clicks in zip(*(column.split(64) for column in epoch_rows(epoch)), strict=True):
            expected = list(map(slides.loss, logits.tolist(), clicks.tolist(), strict=False))
            assert denoiser.loss(logits, clicks).tolist() == pytest.approx(expected, abs=1e-5)
        denoiser.end_epoch()
        slides.end_epoch(epoch)
        assert (members(denoiser.dropped), members(denoiser.flipped)) == (slides.dropped, slides.flipped)
    assert len(slides.dropped) == CLICKS * STRENGTH


@pytest.mark.parametrize(
    ("kind", "gradient_signs"),
    [("none", [-1, -1, -1, -1]), ("tce", [0, -1, -1, -1]), ("dcf", [1, 0, -1, -1])],
)
def test_the_least_likely_clicks_are_flipped_or_dropped(kind, gradient_signs):
    denoiser = make_denoiser(kind, clicks=4, epochs=2, strength=0.25, device="cpu")
    logits, clicks = torch.tensor([-3.0, -2, -1, 0, -9], requires_grad=True), torch.tensor([0, 1, 2, 3, -1])
    denoiser.loss(logits, clicks)
    denoiser.end_epoch()
    denoiser.loss(logits, clicks).sum().backward()
    assert logits.grad.sign().tolist() == [*gradient_signs, 1]


def test_a_log_without_clicks_trains():
    denoiser = make_denoiser("dcf", clicks=0, epochs=1, strength=0.1, device="cpu")
    denoiser.end_epoch()
    loss = denoiser.loss(torch.zeros(1, dtype=torch.bfloat16), torch.tensor([-1]))
    assert loss.tolist() == pytest.approx([math.log(2)])


def test_a_strength_that_would_leave_no_click_is_refused():
    with pytest.raises(ValueError, match="below"):
        make_denoiser("dcf", clicks=4, epochs=2, strength=0.5, device="cpu")


def decisions(rank, processes):
    denoiser = make_denoiser("dcf", CLICKS, EPOCHS, STRENGTH, "cpu")
    for epoch in range(EPOCHS):
        denoiser.loss(*(column[rank::processes] for column in epoch_rows(epoch)))
        denoiser.end_epoch()
    return members(denoiser.dropped), members(denoiser.flipped)


def decide_together(rank, meeting_place, alone):
    dist.init_process_group("gloo", init_method=meeting_place, rank=rank, world_size=2)
    assert decisions(rank, 2) == alone
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_processes_decide_as_one_does(tmp_path):
    torch.multiprocessing.spawn(decide_together, ((tmp_path / "meet").as_uri(), decisions(0, 1)), nprocs=2)
