"""Users by a hash of their id, which decides their order, their place in a file and their shard."""

import hashlib
from collections.abc import Collection, Sequence

BUCKETS = 2**16
Shard = tuple[int, int]  # index, count. Shards are ranges of buckets, so in turn they give everyone in order.
EVERYONE: Shard = 0, 1


def bucket(user_id: str) -> int:
    return int.from_bytes(hashlib.md5(user_id.encode(), usedforsecurity=False).digest()[:2])


def buckets(ids: Sequence[str]) -> list[int]:
    known = {one: bucket(one) for one in set(ids)}
    return [known[one] for one in ids]


def bucket_range(shard: Shard) -> tuple[int, int]:
    """The first and the last bucket."""
    index, count = shard
    return BUCKETS * index // count, BUCKETS * (index + 1) // count - 1


def bucket_of(column: str) -> str:
    """`bucket` in SQL."""
    return f"('0x' || md5({column})[:4])::INT"


def in_shard(column: str, shard: Shard) -> str:
    """A condition in SQL on a column of ids."""
    first, last = bucket_range(shard)
    return "true" if shard == EVERYONE else f"{bucket_of(column)} BETWEEN {first} AND {last}"


def in_buckets(shard: Shard) -> str:
    """The rows that a shard's ids sent. Files are sorted by bucket, so most of each is skipped."""
    return "bucket BETWEEN {} AND {}".format(*bucket_range(shard))


def sent_by(ids: Collection[str]) -> str:
    from feature_repo.offline import sql  # the online store needs `bucket`, and no time goes to DuckDB there

    return f"bucket IN {sql.listed(set(map(bucket, ids)))} AND id IN {sql.listed(ids)}"
