"""Users by a hash of their id, which decides their order, their place in a file and their shard."""

import hashlib
from collections.abc import Collection, Sequence

BUCKETS = 2**16
Shard = tuple[int, int]  # index, count. Shards are ranges of buckets, so in turn they give everyone in order.
EVERYONE: Shard = 0, 1
_MD5 = hashlib.md5(usedforsecurity=False)  # a copy is made sooner than a new one


def bucket(user_id: str) -> int:
    (hashed := _MD5.copy()).update(user_id.encode())
    return int.from_bytes(hashed.digest()[:2])


def buckets(ids: Sequence[str]) -> list[int]:
    known = {one: bucket(one) for one in set(ids)}
    return [known[one] for one in ids]


def bucket_range(shard: Shard, total: int = BUCKETS) -> tuple[int, int]:
    """The first and the last of so many buckets."""
    index, count = shard
    return total * index // count, total * (index + 1) // count - 1


def bucket_of(column: str) -> str:
    """`bucket` in SQL."""
    return f"('0x' || md5({column})[:4])::INT"


def in_shard(column: str, shard: Shard) -> str:
    """A condition in SQL on a column of ids."""
    first, last = bucket_range(shard)
    return "true" if shard == EVERYONE else f"{bucket_of(column)} BETWEEN {first} AND {last}"


def in_buckets(shard: Shard, column: str = "bucket") -> str:
    """The rows that a shard's ids sent. Files are sorted by bucket, so most of each is skipped."""
    return "{} BETWEEN {} AND {}".format(column, *bucket_range(shard))


def among_buckets(own: Collection[int]) -> str:
    """The list skips row groups. The range also spares decoding the other rows of those that are read."""
    return f"bucket BETWEEN {min(own, default=0)} AND {max(own, default=0)} AND bucket IN {_among(own)}"


def sent_by(ids: Collection[str]) -> str:
    return f"{among_buckets(set(map(bucket, ids)))} AND id IN {_among(ids)}"


def _among(values: Collection[object]) -> str:
    from feature_repo.offline import sql  # the online store needs `bucket`, and no time goes to DuckDB there

    return sql.among(values)
