"""A first pass over the training window: its profile, a sample of its lists, and where to cut it."""

import heapq
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from hashlib import blake2b

from tqdm import tqdm

from feature_repo.log import Log
from slatewise.clock import DAY, to_iso
from slatewise.errors import SlatewiseError
from slatewise.settings import Settings
from slatewise.slate import Slate
from training.curves import CurveTally
from training.goals import GoalTally
from training.validation import Profile

SAMPLED_ROWS = 250_000
HELD_OUT_SHARE = 0.1
HELD_OUT_ROWS = 150_000
HELD_OUT_CLICKS = 100  # a small log holds out up to twice the share to have these

Key = tuple[int, float]  # a list's time, then a lot that parts lists of the same time


class Part(IntEnum):
    """Consecutive spans of event time."""

    FIT = 0
    VALIDATION = 1
    GATE = 2


@dataclass(frozen=True)
class Survey:
    since: int
    end: int  # the time up to which the log is known
    profile: Profile
    goals: GoalTally
    curves: CurveTally
    sample: list[tuple[str, Slate]]  # users and lists, drawn evenly from the window


@dataclass(frozen=True)
class Split:
    """Which lists a run uses, and for what."""

    since: int
    until: int
    bad_days: Collection[int]
    user_share: float
    validation_from: Key = (0, 0.0)
    gate_from: Key = (0, 0.0)

    def takes(self, user_id: str) -> bool:
        return self.user_share >= 1 or lot(user_id) < self.user_share

    def part(self, slate: Slate) -> Part | None:
        moment = slate.timestamp
        if not self.since <= moment < self.until or moment // DAY * DAY in self.bad_days:
            return None
        if moment < self.validation_from[0]:
            return Part.FIT
        key = _key(slate)
        return Part((key >= self.validation_from) + (key >= self.gate_from))


def lot(*names: str) -> float:
    """A number from 0 to 1 that is the same for the same names and otherwise as good as random."""
    return int.from_bytes(blake2b("\0".join(names).encode(), digest_size=6).digest()) / 2**48


def survey(settings: Settings, log: Log, until: int) -> Survey:
    days = log.impression_days(until)[-settings.training_days :]
    if not days:
        raise SlatewiseError(
            f"there are no impressions before {to_iso(until)}: load some with `slatewise import`"
        )
    profile = Profile(settings.window, settings.ignore_fields)
    end = log.last_timestamp(until) or 0
    goals, curves = GoalTally(settings.window, end), CurveTally(settings.window)
    drawn: list[tuple[float, str, str, Slate]] = []
    rows = 0
    slates = log.slates(since=days[0], until=until)
    for user_id, slate in tqdm(slates, "Surveying", unit=" lists", disable=None, leave=False):
        profile.add(slate)
        if slate.items:
            goals.add(slate)
            curves.add(slate)
            heapq.heappush(drawn, (lot(user_id, slate.impression_id), user_id, slate.impression_id, slate))
            rows += len(slate.items)
            while rows > SAMPLED_ROWS:
                rows -= len(heapq.heappop(drawn)[3].items)
    sample = [(user_id, slate) for _, user_id, _, slate in sorted(drawn)]
    profile.add_users(log, sample)
    return Survey(days[0], end, profile, goals, curves, sample)


def cut(
    settings: Settings, found: Survey, until: int, bad_days: Collection[int], rival_until: int = 0
) -> Split:
    """Leave out the lists whose clicks may not have come yet, and hold the newest ones out.

    The serving model has learned the lists up to `rival_until`. The gate takes only later ones, so that the
    candidate learns all that its rival did, and only half of those if it can, so that it learns more.
    """
    rows = sum(day.shown for day in found.profile.days.values() if day.start not in bad_days)
    share = min(1.0, settings.max_training_rows / max(rows, 1))
    whole = Split(found.since, until - found.profile.click_delay, bad_days, share)
    keys = sorted(_key(slate) for _, slate in found.sample if whole.part(slate) is not None)
    if len(keys) < len(Part):
        raise SlatewiseError(
            f"training needs at least {len(Part)} lists whose clicks have had time to arrive,"
            f" and there are {len(keys)}"
        )
    clicks = share * sum(day.clicks for day in found.profile.days.values() if day.start not in bad_days)
    least = min(2 * HELD_OUT_SHARE, HELD_OUT_CLICKS / max(clicks, 1))
    gate = validation = max(least, min(HELD_OUT_SHARE, HELD_OUT_ROWS / (rows * share)))
    if unseen := sum(timestamp > rival_until for timestamp, _ in keys) / len(keys):
        gate = min(gate, unseen, max(least, unseen / 2))
    in_gate, in_validation = (max(1, round(len(keys) * part)) for part in (gate, validation))
    return Split(whole.since, whole.until, bad_days, share, keys[-in_gate - in_validation], keys[-in_gate])


def _key(slate: Slate) -> Key:
    return slate.timestamp, lot(slate.impression_id, *slate.items[:1])
