"""The online store in Redis. Scripts make each change atomic.

Under the home's prefix: the hash `header`, the sorted set `dirty`, the strings `user:ID` (a row's revision
and head) and `body:ID`, and for each view that Feast writes, the hash `view:NAME` and the sorted set
`changes:NAME`.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from feature_repo.online.backend import (
    REVISION_BYTES,
    Header,
    Stored,
    StoreUnavailable,
    ViewRow,
    Write,
    new_revision,
    position,
    user_at,
)
from slatewise import clock
from slatewise.errors import UsageError
from slatewise.moving import first_root
from slatewise.settings import Settings
from slatewise.storage import Storage

HOME_ID = "tables/_home-id"

# KEYS: the header, the dirty set, then each row's head and body. ARGV: the epoch; then for each row its
# user's position, the revision that was read, an action, the new revision with the head, and the body.
_WRITE = f"""
local refused, same_epoch = {{}}, (redis.call('HGET', KEYS[1], 'epoch') or '') == ARGV[1]
for i = 1, #KEYS / 2 - 1 do
  local head_key, body_key = KEYS[2 * i + 1], KEYS[2 * i + 2]
  local user, revision, action, head, body = unpack(ARGV, 5 * i - 3, 5 * i + 1)
  if same_epoch and redis.call('GETRANGE', head_key, 0, {REVISION_BYTES - 1}) == revision then
    if action == 'delete' then redis.call('DEL', head_key) else redis.call('SET', head_key, head) end
    if body == '' then redis.call('DEL', body_key)
    elseif body ~= 'keep' then redis.call('SET', body_key, body) end
    if action == 'dirty' then redis.call('ZADD', KEYS[2], 0, user)
    elseif action ~= 'keep' then redis.call('ZREM', KEYS[2], user) end
  else
    refused[#refused + 1] = user
  end
end
return refused
"""
_ACTIONS = {True: "dirty", False: "clean", None: "keep"}
# KEYS: the dirty set, then the heads. ARGV: the new revision, then the users' positions.
_MARK_DIRTY = """
for i = 2, #KEYS do
  redis.call('SETRANGE', KEYS[i], 0, ARGV[1])
  redis.call('ZADD', KEYS[1], 0, ARGV[i])
end
"""
# KEYS: the header. ARGV: the number of conditions, then names and values: those expected, and the new ones.
_UPDATE_HEADER = """
for i = 2, 2 * ARGV[1], 2 do
  if (redis.call('HGET', KEYS[1], ARGV[i]) or '') ~= ARGV[i + 1] then return 0 end
end
redis.call('HSET', KEYS[1], unpack(ARGV, 2 * ARGV[1] + 2))
return 1
"""
# KEYS: the view and its changes. ARGV: the time, then each row's key, timestamp and value.
_WRITE_VIEW = """
local sequence = math.max(ARGV[1], redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2] or 0)
for i = 2, #ARGV, 3 do
  local old = redis.call('HGET', KEYS[1], ARGV[i])
  if not old or struct.unpack('>i8', old) <= struct.unpack('>i8', ARGV[i + 1]) then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1] .. ARGV[i + 2])
    if not old or old:sub(9) ~= ARGV[i + 2] then
      sequence = sequence + 1
      redis.call('ZADD', KEYS[2], string.format('%.0f', sequence), ARGV[i])
    end
  end
end
"""
# KEYS: the view and its changes. ARGV: the sequence number to start from, and the limit.
_VIEW_CHANGES = """
local keys, values = redis.call('ZRANGEBYSCORE', KEYS[2], ARGV[1], '+inf', 'LIMIT', 0, ARGV[2]), {}
for i, key in ipairs(keys) do values[i] = redis.call('HGET', KEYS[1], key):sub(9) end
return {values, #keys > 0 and redis.call('ZSCORE', KEYS[2], keys[#keys])}
"""
# KEYS: the view and its changes. ARGV: the last sequence number to delete.
_TRIM_VIEW = """
local keys = redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', ARGV[1], 'LIMIT', 0, 500)
if #keys > 0 then
  redis.call('HDEL', KEYS[1], unpack(keys))
  redis.call('ZREM', KEYS[2], unpack(keys))
end
return #keys
"""


def connect(url: str, timeout: float) -> Any:
    try:
        patience = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        client = redis.Redis.from_url(url, **patience)
        pool = client.connection_pool
        pool.connection_kwargs["retry"] = Retry(NoBackoff(), 0)  # retries would multiply the time-out
        pool.connection_class(**pool.connection_kwargs)  # checks the URL's options, and does not connect
    except TypeError, AttributeError, redis.RedisError:
        raise UsageError(
            "setting redis_url: an option after ? is wrong. For TLS, begin with rediss:// and drop ssl=true"
        ) from None
    except ValueError:  # its message may quote the password
        raise UsageError(
            "setting redis_url: expected redis://[:PASSWORD@]HOST:PORT/DB or rediss://..."
        ) from None
    return client


@contextmanager
def available() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise StoreUnavailable(f"the online store (Redis) failed: {error}") from None


def key_prefix(settings: Settings) -> str:
    """From an id kept with the tables, and from their place: a copy of a home is another home."""
    storage = Storage(settings)
    while (home_id := storage.get(HOME_ID)) is None:
        storage.create(HOME_ID, os.urandom(16).hex().encode())
    return f"slatewise:{hashlib.sha256(home_id + os.fsencode(first_root(storage))).hexdigest()[:12]}:"


class RedisRows:
    def __init__(self, settings: Settings, timeout: float) -> None:
        self._settings, self._redis = settings, connect(settings.redis_url or "", timeout)
        script = self._redis.register_script
        self._write, self._mark_dirty = script(_WRITE), script(_MARK_DIRTY)
        self._update_header, self._trim_view = script(_UPDATE_HEADER), script(_TRIM_VIEW)
        self._write_view, self._view_changes = script(_WRITE_VIEW), script(_VIEW_CHANGES)

    @cached_property
    def _prefix(self) -> str:
        return key_prefix(self._settings)

    @available()
    def read(self, user_ids: Sequence[str], bodies: bool) -> tuple[Header, list[Stored]]:
        keys = self._keys("user", user_ids) + self._keys("body", user_ids if bodies else ())
        # A transaction, since a script would copy and hash every row.
        reading = self._redis.pipeline().hgetall(self._prefix + "header")
        header, *found = (reading.mget(keys) if keys else reading).execute()
        values = [value or b"" for value in chain(*found)]
        rows = zip_longest(values[: len(user_ids)], values[len(user_ids) :])
        named = {name.decode(): value.decode() for name, value in header.items()}
        return named, [Stored(head[:REVISION_BYTES], head[REVISION_BYTES:], body) for head, body in rows]

    @available()
    def write(self, epoch: str, writes: Sequence[Write]) -> list[str]:
        arguments, revision = list[str | bytes]([epoch]), new_revision()
        for write in writes:
            action = "delete" if write.deletes else _ACTIONS[write.dirty]
            body = "keep" if write.body is None else write.body
            arguments += position(write.user_id), write.revision, action, revision + write.head, body
        users = [write.user_id for write in writes]
        rows = chain(*zip(self._keys("user", users), self._keys("body", users), strict=True))
        refused = self._write([self._prefix + "header", self._prefix + "dirty", *rows], arguments)
        return [user_at(user.decode()) for user in refused]

    @available()
    def update_header(self, values: Header, only_if: Header) -> bool:
        pairs = chain(*only_if.items(), *values.items())
        return bool(self._update_header([self._prefix + "header"], [len(only_if), *pairs]))

    @available()
    def mark_dirty(self, user_ids: Sequence[str]) -> None:
        self._mark_dirty(
            [self._prefix + "dirty", *self._keys("user", user_ids)],
            [new_revision(), *map(position, user_ids)],
        )

    @available()
    def dirty(self, after: str, limit: int) -> list[str]:
        found = self._redis.zrangebylex(self._prefix + "dirty", f"({after}", "+", 0, limit)
        return [user_at(user.decode()) for user in found]

    @available()
    def dirty_count(self) -> int:
        return int(self._redis.zcard(self._prefix + "dirty"))

    def users(self) -> Iterator[str]:
        [start] = self._keys("user", [""])
        with available():
            for key in self._redis.scan_iter(start + "*", count=2000):
                yield key.decode().removeprefix(start)

    @available()
    def read_view(self, view: str, keys: Sequence[bytes]) -> list[ViewRow | None]:
        found = zip(keys, self._redis.hmget(self._view_keys(view)[0], keys), strict=True)
        return [row and ViewRow(key, int.from_bytes(row[:8], signed=True), row[8:]) for key, row in found]

    @available()
    def write_view(self, view: str, rows: Sequence[ViewRow]) -> None:
        parts = ((key, timestamp.to_bytes(8, signed=True), value) for key, timestamp, value in rows)
        self._write_view(self._view_keys(view), [clock.now(), *chain(*parts)])

    @available()
    def view_changes(self, view: str, after: int, limit: int) -> tuple[list[bytes], int]:
        values, last = self._view_changes(self._view_keys(view), [after + 1, limit])
        return values, int(float(last)) if values else after

    @available()
    def trim_view(self, view: str, until: int) -> None:
        while self._trim_view(self._view_keys(view), [until]):
            pass

    @available()
    def drop_view(self, view: str) -> None:
        self._redis.unlink(*self._view_keys(view))

    def scrub(self) -> None:
        """Redis rewrites its files on its operator's schedule."""

    def _keys(self, kind: str, user_ids: Sequence[str]) -> list[str]:
        return [f"{self._prefix}{kind}:{user}" for user in user_ids]

    def _view_keys(self, view: str) -> list[str]:
        return [f"{self._prefix}view:{view}", f"{self._prefix}changes:{view}"]
