"""Actions as examples: the item that was chosen, among others drawn from the catalogue.

Half the draws follow popularity and half are even. A label's logit is then offset by the logarithm of its
item's chance of a draw, so what the model learns does not depend on that (noise-contrastive estimation).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import mmh3
import numpy as np
import polars as pl
from msgspec import structs

from feature_repo.offline import sql
from feature_repo.offline.buckets import Shard, in_buckets
from feature_repo.offline.discards import is_within
from feature_repo.offline.event_rows import EVENT, before, decode
from feature_repo.offline.log import Log
from feature_repo.offline.queries import collect
from feature_repo.offline.sources import Sources
from slatewise.clock import DAY, MINUTE
from slatewise.events import CLICK, Action
from slatewise.objective import weights
from slatewise.settings import Settings
from slatewise.slate import Sampled
from training.validation.profile import Day

NEGATIVES = 15
ACTIONS_PER_CLICK = 3  # each click in a list takes the place of so many actions
FEWEST_ACTIONS = 100  # that are worth sampling beside lists
# Lists are what the model is calibrated and judged on once they have so many clicks, or this share.
ENOUGH_CLICKS, ENOUGH_SHARE = 500, 0.1
DISLIKES = "dislike", "hate", "hide", "refund", "remove_from_cart", "report", "return", "skip", "unlike"


def dislikes(settings: Settings) -> list[str]:
    """The actions that are no choice of their item. The objective's signs overrule the usual names."""
    signs = dict.fromkeys(DISLIKES, -1.0) | weights(settings.objective)
    return sorted(name for name, weight in signs.items() if weight < 0)


@dataclass(frozen=True)
class Sampler:
    """Gives an action the same list each time, in any process."""

    since: int
    actions: int  # in the period
    dislikes: list[str]
    pool: pl.DataFrame  # `item_id`, the `weight` of its draws and the time that it is `known` from; by that
    share: float = 1.0  # of the actions become examples
    calibrated: bool = False  # displayed lists set the level of the scores

    @property
    def rows(self) -> int:
        return round(self.actions * self.share) * (1 + NEGATIVES)

    def __call__(self, action: Action) -> Sampled | None:
        """None also for an item that was unknown until then, which nobody could have recommended."""
        now, item, joined = action.timestamp, action.item_id, action.action == CLICK and action.impression_id
        if joined or action.action in self.dislikes or now < self.since:
            return None
        seed, drawn = mmh3.hash64(repr(action).encode(), signed=False)
        if drawn >= self.share * 2**64:
            return None
        ids, rows, known, totals, offsets = self._arrays
        if (row := rows.get(item, len(ids))) >= (size := known.searchsorted(now, "right")):
            return None
        draws = np.random.default_rng(seed).random(NEGATIVES) * totals[size - 1]
        chosen = [row, *totals.searchsorted(draws).tolist()]
        return Sampled(
            f"{seed:016x}",
            now,
            [ids[at] for at in chosen],
            [1] * len(chosen),
            clicks={item: (now, 0.0)},
            ordered=False,
            actions=[] if self.calibrated else [structs.replace(action, user_id="")],
            offsets=(offsets[chosen] + np.log(totals[size - 1])).tolist(),
        )

    def lists(self, log: Log, until: int, shard: Shard) -> Iterator[tuple[str, Sampled]]:
        """Each with the id that its action was sent under."""
        wanted = f"{_choices(self.dislikes, self.since, until)} AND {in_buckets(shard)}"
        query, discarded = f"SELECT DISTINCT {EVENT} FROM log WHERE {wanted} ORDER BY 1", log.discarded()
        for (encoded,) in log.query(query, self.since, until):
            if (slate := self(action := decode(encoded))) and not is_within(slate.timestamp, discarded):
                yield action.user_id, slate

    def quantiles(self, log: Log, until: int, parts: int) -> list[int]:
        """The times that cut the actions before `until` into equal parts."""
        shares, wanted = [at / parts for at in range(1, parts)], _choices(self.dislikes, self.since, until)
        query = f"SELECT quantile_disc(timestamp, {shares}) FROM log WHERE {wanted}"
        [(times,)] = log.query(query, self.since, until)
        return times or []

    def often_chosen(self, log: Log, until: int, users: int, most: int) -> list[str]:
        """The items that so many users chose before `until`, most chosen first."""
        query = f"""
            SELECT item_id FROM log WHERE {_choices(self.dislikes, self.since, until)} GROUP BY item_id
            HAVING count(DISTINCT id) >= {users:d} ORDER BY count(DISTINCT id) DESC, item_id LIMIT {most:d}"""
        return [item_id for (item_id,) in log.query(query, self.since, until)]

    @cached_property
    def _arrays(self) -> tuple[list[str], dict[str, int], np.ndarray, np.ndarray, np.ndarray]:
        ids, weight = self.pool["item_id"].to_list(), self.pool["weight"].to_numpy()
        offsets = -np.log(NEGATIVES * weight)
        if self.calibrated:  # near the level of a displayed item
            offsets -= weight @ offsets
        rows = dict(zip(ids, range(len(ids)), strict=True))
        return ids, rows, self.pool["known"].to_numpy(), weight.cumsum(), offsets


def sampler_for_training(settings: Settings, until: int, listed: list[Day]) -> Sampler | None:
    """Of the newest `training_days` with actions. Fewer are used as the `listed` days gain clicks."""
    query = f"""
        SELECT timestamp - timestamp % {DAY}, count(*) FROM log WHERE {_choices(dislikes(settings), 0, until)}
        GROUP BY 1 ORDER BY 1 DESC LIMIT {settings.training_days:d}"""
    days = dict(Log(settings).query(query, until=until))
    actions, displayed, clicks = (
        sum(days.values()),
        sum(day.shown for day in listed),
        sum(day.clicks for day in listed),
    )
    if actions > clicks and all(day.start < min(days) for day in listed):  # the lists stopped long ago
        displayed = clicks = 0
    wanted = min(
        actions - ACTIONS_PER_CLICK * clicks, (settings.max_training_rows - displayed) // (1 + NEGATIVES)
    )
    if wanted < (FEWEST_ACTIONS if displayed else 1):
        return None
    calibrated = clicks >= min(ENOUGH_CLICKS, ENOUGH_SHARE * actions)
    return replace(sampler_for(settings, min(days), until), share=wanted / actions, calibrated=calibrated)


def sampler_for(settings: Settings, since: int, until: int) -> Sampler:
    recent = f"FILTER ({_choices(dislikes(settings), since, until)})"
    query = f"""
        SELECT item_id, count(DISTINCT id) {recent} AS users, count(*) {recent} AS actions,
            (min(timestamp) // {MINUTE} + 1) * {MINUTE} AS known
        FROM log WHERE kind IN ('click', 'action') AND {before(until)} GROUP BY item_id"""
    [acted] = Log(settings).read(lambda db: [sql.run(db, query).pl()], until=until)
    versions = Sources(settings).scan("item_versions").filter("available", pl.col("valid_from") < until)
    listed = collect(settings, versions.group_by("item_id").agg(known=pl.min("valid_from")))
    items = pl.concat([acted, listed], how="diagonal_relaxed").group_by("item_id")
    pool = items.agg(pl.sum("users", "actions"), pl.min("known")).sort("known", "item_id")
    weight = pl.col("users") / pl.sum("users").clip(1) + 1 / pl.len()
    drawn = pool.select("item_id", "known", weight=weight / weight.sum())
    return Sampler(since, int(pool["actions"].sum()), dislikes(settings), drawn)


def _choices(disliked: list[str], since: int, until: int) -> str:
    period = f"timestamp >= {since:d} AND {before(until)}"
    return f"kind = 'action' AND {period} AND (action IN {sql.listed(disliked)}) IS NOT TRUE"
