"""`slatewise recommend`: every active user's recommendations in one file, a shard at a time."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
from msgspec.structs import replace

from feature_repo.materialize import materialize
from feature_repo.offline.log import Log
from serving.options import with_defaults
from serving.rules.hide import Forgotten
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import DEFAULT_K, RankRequest
from slatewise.errors import SlatewiseError, UsageError
from slatewise.events import MAX_CANDIDATES
from slatewise.names import normal_name
from slatewise.outputs import replacing, write_csv
from slatewise.settings import Settings
from slatewise.shards import Shard, map_shards, shards_for

COLUMNS = pl.Schema({"user_id": pl.String, "rank": pl.Int32, "item_id": pl.String, "score": pl.Float64})
SHARD_ROWS = 100_000  # displayed items and actions, for the default k: a user costs more than their log does
STORE_DEADLINE_MS = 60_000


def recommend(
    settings: Settings, path: Path, k: int | None = None, surface: str | None = None
) -> dict[str, int]:
    """For the users of the log's last `training_days`. Nothing explores, and no answer is recorded."""
    if (suffix := path.suffix.lower()) not in (".csv", ".parquet"):
        raise UsageError(f"{path}: the name must end in .parquet or .csv")
    if k is not None and not 1 <= k <= MAX_CANDIDATES:
        raise UsageError(f"--k must be from 1 to {MAX_CANDIDATES}")
    if surface is not None and normal_name(surface) not in (settings.surfaces or ()):
        raise UsageError(f"--surface: the settings have no [surfaces.{surface}], so no rule would apply")
    # The rules become the request's own, so that one that cannot be kept is refused.
    request = with_defaults(RankRequest(surface=surface, k=k, explore=0, explain=False), settings)
    request, k = replace(request, objective=None), request.k or DEFAULT_K
    materialize(settings)
    log, counts = Log(settings), {"users": 0, "rows": 0, "users_left_out": 0}
    if (last := log.last_timestamp(clock.now())) is None:
        raise SlatewiseError("there are no users yet: load some events with `slatewise import`")
    since = max(0, last - settings.training_days * clock.DAY)
    shards = shards_for(log.displayed(since, None, acting=True), SHARD_ROWS * DEFAULT_K // max(k, DEFAULT_K))

    def counted(found: tuple[pl.DataFrame, int]) -> pl.DataFrame:
        rows, left_out = found
        counts["users_left_out"] += left_out
        counts["users"] += rows["user_id"].n_unique()
        counts["rows"] += len(rows)
        return rows

    frames = map(counted, map_shards(settings, _Recommender(log, since, request), shards, "Recommending"))
    with replacing(path) as out:
        if suffix == ".csv":
            for number, rows in enumerate(frames):
                write_csv(rows, out, header=not number)
        else:
            with pq.ParquetWriter(out, COLUMNS.to_frame().to_arrow().schema) as writer:
                for rows in frames:
                    writer.write_table(rows.to_arrow())
    return counts


@dataclass
class _Recommender:
    log: Log
    since: int
    request: RankRequest

    def __call__(self, shard: Shard) -> tuple[pl.DataFrame, int]:
        """The rows, and how many users get none because `hide` cannot be kept for them."""
        left_out = 0
        rows: list[tuple[str, int, str, float]] = []
        for user_id in self.log.people(self.since, shard):
            try:
                answer = self._scorer.rank(replace(self.request, user_id=user_id))
            except Forgotten:
                left_out += 1
                continue
            if answer.degraded:
                raise SlatewiseError("the online store does not answer: see `slatewise status`")
            rows += ((user_id, rank, one.item_id, one.score) for rank, one in enumerate(answer.items, 1))
        return pl.DataFrame(rows, COLUMNS, orient="row"), left_out

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(replace(self.log.settings, store_deadline_ms=STORE_DEADLINE_MS))
