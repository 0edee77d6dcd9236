"""A first pass over the training window: its profile, a sample of its lists, and where to cut it."""

import heapq
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from hashlib import blake2b
from importlib import import_module

from feature_repo.offline.log import Log
from slatewise.clock import DAY, to_iso
from slatewise.errors import SlatewiseError
from slatewise.settings import Settings
from slatewise.shards import Shard, map_shards, shards_for
from slatewise.slate import Sampled, Slate
from training.cap import Cap
from training.curves import CurveTally
from training.goals import GoalTally
from training.privacy import accounts_of
from training.sampling import Sampler, sampler_for_training
from training.validation import Profile

WORTH_A_PROCESS = 100_000  # rows
SAMPLED_ROWS = 250_000
FEWEST_SAMPLED_ROWS = 5000  # of a shard
HELD_OUT_SHARE = 0.1
HELD_OUT_ROWS = 150_000
AMPLE_CLICKS = 1000  # the gate's lists are never learned, so it takes as little as half the share with these
HELD_OUT_CLICKS = 100  # a small log holds out up to twice the share to have these

Key = tuple[int, float]  # a list's time, then a hash that parts lists of the same time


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
    rows: int = 0  # about how many the training set will have
    accounts: dict[str, str] = field(default_factory=dict)  # of the devices among those users
    sampler: Sampler | None = None  # unless it is `calibrated`, the lists that were surveyed are its own


@dataclass(frozen=True)
class Split:
    """Which lists a run uses, and for what."""

    since: int
    until: int
    bad_days: Collection[int]
    shards: Sequence[Shard]
    user_share: float  # of those shards
    validation_from: Key = (0, 0.0)
    gate_from: Key = (0, 0.0)
    sampler: Sampler | None = None

    @property
    def start(self) -> int:
        return min(self.since, self.sampler.since) if self.sampler else self.since

    def takes(self, user_id: str) -> bool:
        return self.user_share >= 1 or unit_hash(user_id) < self.user_share

    def part(self, slate: Slate) -> Part | None:
        """Of displayed and sampled lists, only one kind is held out. The other stops where that begins."""
        timestamp, sampled = slate.timestamp, type(slate) is Sampled
        if (
            not (self.start if sampled else self.since) <= timestamp < self.until
            or timestamp // DAY * DAY in self.bad_days
        ):
            return None
        if timestamp < self.validation_from[0]:
            return Part.FIT
        if self.sampler and sampled == self.sampler.calibrated:
            return None
        key = _key(slate)
        return Part((key >= self.validation_from) + (key >= self.gate_from))


def unit_hash(*names: str) -> float:
    """A number from 0 to 1 that is the same for the same names and otherwise as good as random."""
    return int.from_bytes(blake2b("\0".join(names).encode(), digest_size=6).digest()) / 2**48


def survey(log: Log, until: int) -> Survey:
    settings = log.settings
    days = log.impression_days(until)[-settings.training_days :]
    found = _survey(log, days[0], until, log.displayed(days[0], until)) if days else None
    listed = list(found.profile.days.values()) if found else []
    if sampler := sampler_for_training(settings, until, listed):
        rows = sum(day.shown for day in listed) + sampler.rows
        if not (found and sampler.calibrated):
            found = _survey(log, sampler.since, until, rows, sampler)
        found = replace(found, rows=rows, sampler=sampler)
    if found is None:
        raise SlatewiseError(
            f"there are no impressions or actions before {to_iso(until)}: load some with `slatewise import`"
        )
    return found


def if_worth(rows: int, meanwhile: Callable[[], object]) -> Callable[[], object] | None:
    """What this process does while others work on so many rows, if they are worth starting one."""
    return meanwhile if rows >= WORTH_A_PROCESS else None


def _survey(log: Log, since: int, until: int, rows: int, sampler: Sampler | None = None) -> Survey:
    settings, end = log.settings, log.last_timestamp(until) or 0
    work = partial(_survey_shard, log, since, until, end, sampler)
    meanwhile = if_worth(rows, partial(import_module, "training.validation.expectations"))
    results = map_shards(settings, work, shards_for(rows), "Surveying", meanwhile)
    profile, goals, curves, sample = next(results)
    for more_profile, more_goals, more_curves, more_sample in results:
        profile.merge(more_profile)
        goals.merge(more_goals)
        curves.merge(more_curves)
        sample.merge(more_sample)
    lists = sample.lists()
    accounts = accounts_of(settings, {user_id for user_id, _ in lists})
    profile.add_users(log, lists, accounts)
    return Survey(since, end, profile, goals, curves, lists, rows, accounts)


class _Sample:
    """The lists with the highest hashes, up to a number of displayed items."""

    def __init__(self, most: int) -> None:
        self._most, self._rows = most, 0
        self._heap: list[tuple[float, str, str, Slate]] = []

    def add(self, user_id: str, slate: Slate) -> None:
        self._push((unit_hash(user_id, slate.impression_id), user_id, slate.impression_id, slate))

    def merge(self, other: _Sample) -> None:
        self._most = SAMPLED_ROWS
        for entry in other._heap:
            self._push(entry)

    def lists(self) -> list[tuple[str, Slate]]:
        return [(user_id, slate) for _, user_id, _, slate in sorted(self._heap)]

    def _push(self, entry: tuple[float, str, str, Slate]) -> None:
        heapq.heappush(self._heap, entry)
        self._rows += len(entry[-1].items)
        while self._rows > self._most:
            self._rows -= len(heapq.heappop(self._heap)[-1].items)


def _survey_shard(
    log: Log, since: int, until: int, end: int, sampler: Sampler | None, shard: Shard
) -> tuple[Profile, GoalTally, CurveTally, _Sample]:
    settings = log.settings
    profile = Profile(settings.window, settings.ignore_fields)
    goals, curves = GoalTally(settings.window, end), CurveTally(settings.window)
    # Twice its share, since shards differ in size.
    sample = _Sample(min(SAMPLED_ROWS, max(FEWEST_SAMPLED_ROWS, 2 * SAMPLED_ROWS // shard[1])))
    lists = sampler.lists(log, until, shard) if sampler else log.slates(since=since, until=until, shard=shard)
    for user_id, slate in lists:
        profile.add(slate)
        if slate.items:
            goals.add(slate)
            curves.add(slate)
            sample.add(user_id, slate)
    return profile, goals, curves, sample


def cut(
    settings: Settings, found: Survey, until: int, bad_days: Collection[int], rival_until: int = 0
) -> Split:
    """Leave out the lists whose clicks may not have come yet, and hold the newest ones out.

    The serving model has learned the lists up to `rival_until`. The gate takes only later ones, so that the
    candidate learns all that its rival did, and only half of those if it can, so that it learns more.
    """
    rows = sum(day.shown for day in found.profile.days.values() if day.start not in bad_days)
    share = min(1.0, settings.max_training_rows / max(rows, 1))
    every = shards_for(found.rows)
    shards = every[: math.ceil(share * len(every))]  # the others need not be read
    user_share = share * len(every) / len(shards)
    whole = Split(
        found.since, until - found.profile.click_delay, bad_days, shards, user_share, sampler=found.sampler
    )
    # Or one user's burst at the end of the log could fill the held-out parts with lists that have no weight.
    cap, by_user = Cap(), sorted(found.sample, key=lambda drawn: (drawn[0], drawn[1].timestamp))
    counted = (slate for user_id, slate in by_user if any(cap.weights(user_id, slate)))
    keys = sorted(_key(slate) for slate in counted if whole.part(slate) is not None)
    if len(keys) < len(Part):
        needed = "actions on known items" if found.sampler else "lists whose clicks have had time to arrive"
        raise SlatewiseError(f"training needs at least {len(Part)} {needed}, and there are {len(keys)}")
    clicks = share * sum(day.clicks for day in found.profile.days.values() if day.start not in bad_days)
    least = min(2 * HELD_OUT_SHARE, HELD_OUT_CLICKS / max(clicks, 1))
    validation = max(least, min(HELD_OUT_SHARE, HELD_OUT_ROWS / (rows * share)))
    gate = min(validation, max(HELD_OUT_SHARE / 2, AMPLE_CLICKS / max(clicks, 1)))
    if unseen := sum(timestamp > rival_until for timestamp, _ in keys) / len(keys):
        gate = min(gate, unseen, max(least, unseen / 2))
    in_gate, in_validation = (max(1, round(len(keys) * part)) for part in (gate, validation))
    return replace(whole, validation_from=keys[-in_gate - in_validation], gate_from=keys[-in_gate])


def _key(slate: Slate) -> Key:
    return slate.timestamp, unit_hash(slate.impression_id, *slate.items[:1])
