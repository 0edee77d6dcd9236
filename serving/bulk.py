"""`slatewise recommend`: every active user's recommendations in one file, a shard at a time."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
from msgspec.structs import replace

from feature_repo.materialize import materialize
from feature_repo.offline.log import Log
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import DEFAULT_K, RankRequest
from slatewise.errors import SlatewiseError, UsageError
from slatewise.events import MAX_CANDIDATES
from slatewise.outputs import replacing, write_csv
from slatewise.settings import Settings
from slatewise.shards import Shard, map_shards, shards_for

COLUMNS = pl.Schema({"user_id": pl.String, "rank": pl.Int32, "item_id": pl.String, "score": pl.Float64})
SHARD_ROWS = 100_000  # displayed items, for the default k: a user costs more than their log does
STORE_DEADLINE_MS = 60_000


def recommend(settings: Settings, path: Path, k: int = DEFAULT_K) -> dict[str, int]:
    """For the users of the log's last `training_days`. Nothing explores, and no answer is recorded."""
    if (suffix := path.suffix.lower()) not in (".csv", ".parquet"):
        raise UsageError(f"{path}: the name must end in .parquet or .csv")
    if not 1 <= k <= MAX_CANDIDATES:
        raise UsageError(f"--k must be from 1 to {MAX_CANDIDATES}")
    materialize(settings)
    log, counts = Log(settings), {"users": 0, "rows": 0}
    if (last := log.last_timestamp(clock.now())) is None:
        raise SlatewiseError("there are no users yet: load some events with `slatewise import`")
    since = max(0, last - settings.training_days * clock.DAY)
    shards = shards_for(log.displayed(since, None), SHARD_ROWS * DEFAULT_K // max(k, DEFAULT_K))

    def counted(rows: pl.DataFrame) -> pl.DataFrame:
        counts["users"] += rows["user_id"].n_unique()
        counts["rows"] += len(rows)
        return rows

    frames = map(counted, map_shards(settings, _Recommender(settings, since, k), shards, "Recommending"))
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
    settings: Settings
    since: int
    k: int

    def __call__(self, shard: Shard) -> pl.DataFrame:
        rows: list[tuple[str, int, str, float]] = []
        for user_id in Log(self.settings).people(self.since, shard):
            answer = self._scorer.rank(RankRequest(user_id, k=self.k, explore=0))
            if answer.degraded:
                raise SlatewiseError("the online store does not answer: see `slatewise status`")
            rows += ((user_id, rank, one.item_id, one.score) for rank, one in enumerate(answer.items, 1))
        return pl.DataFrame(rows, COLUMNS, orient="row")

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(replace(self.settings, store_deadline_ms=STORE_DEADLINE_MS))
