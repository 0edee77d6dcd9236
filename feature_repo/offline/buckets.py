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

    own = set(map(bucket, ids))
    # The list skips row groups. The range also spares decoding the other rows of those that are read.
    span = f"bucket BETWEEN {min(own, default=0)} AND {max(own, default=0)}"
    return f"{span} AND bucket IN {sql.among(own)} AND id IN {sql.among(ids)}"
