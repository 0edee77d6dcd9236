"""The secret key, the publishable key, and their rotation.

They are files in the home that only its owner can read. With `storage_url` they are in the database, since
whoever queries the tables may read the bucket.
"""

import hashlib
import hmac
import logging
import secrets
import threading
import time
from contextlib import suppress

import msgspec
from msgspec import Struct

from slatewise.disk import make_home, write_whole
from slatewise.errors import SlatewiseError, UsageError
from slatewise.locks import lock
from slatewise.settings import Settings

NAME, RING = NAMES = "api-key", "keys.json"
PUBLISHABLE_PREFIX = "pk_"
REFRESH_SECONDS = 0.25

logger = logging.getLogger(__name__)


class Ring(Struct):
    """The keys that work, oldest first, and the hashes of those that were revoked."""

    secret: list[str] = []
    publishable: list[str] = []
    revoked: list[str] = []


class KeyStore:
    """The secret key is the `api_key` setting or the value `api-key`, until the ring tells of a rotation."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._database = settings, None
        if settings.storage_url:
            from slatewise.registry.database import Database  # SQLAlchemy is slow to import

            self._database = Database(settings)

    def read(self) -> Ring:
        """Makes nothing, so either list may be empty."""
        # A rotation writes the ring first, so in this order a reader never finds a key that the ring lacks.
        first = self._settings.api_key or self.get(NAME)
        try:
            ring = msgspec.json.decode(self.get(RING) or "{}", type=Ring)
        except msgspec.DecodeError:
            raise SlatewiseError(f"{RING} is damaged: restore it from a backup") from None
        if first not in ring.secret and _hash(first or "") not in ring.revoked:
            ring.secret = [first] if first else []  # a key that is set by hand ends all earlier ones
        return ring

    def newest(self, publishable: bool = False) -> str:
        """The key to hand out, which is made on first use."""
        if not (keys := _of_kind(self.read(), publishable)):
            with lock(self._settings, "keys"):
                keys = _of_kind(ring := self.read(), publishable) or [self._add(ring, publishable)]
        return keys[-1]

    def rotate(self, publishable: bool = False) -> None:
        """Make a key that works beside the older ones."""
        with lock(self._settings, "keys"):
            self._add(self.read(), publishable)

    def revoke(self, publishable: bool = False, key: str | None = None) -> int:
        """End `key`, or all keys of the kind but the newest, and say how many that was."""
        with lock(self._settings, "keys"):
            ring = self.read()
            keys = _of_kind(ring, key in ring.publishable if key else publishable)
            if key and key not in keys:
                raise UsageError("that key does not work here, so there is nothing to revoke")
            if [key] == keys:
                raise UsageError("that is the only key of its kind: run `slatewise key rotate` first")
            ended = [key] if key else keys[:-1]
            keys[:] = [one for one in keys if one not in ended]
            ring.revoked += map(_hash, ended)
            self._write(ring)
        return len(ended)

    def get(self, name: str) -> str | None:
        if self._database:
            return self._database.value(name)
        file = self._settings.home / name
        with suppress(FileNotFoundError):
            if value := file.read_text().strip():
                return value
            raise SlatewiseError(f"{file} is empty: delete it to get a new key")
        return None

    def put(self, name: str, value: str) -> None:
        if self._database:
            self._database.set(name, value)
        else:
            make_home(self._settings.home)
            write_whole(self._settings.home / name, f"{value}\n".encode(), mode=0o600)

    def _add(self, ring: Ring, publishable: bool) -> str:
        key = PUBLISHABLE_PREFIX + secrets.token_hex(12) if publishable else secrets.token_hex(24)
        _of_kind(ring, publishable).append(key)
        self._write(ring)
        return key

    def _write(self, ring: Ring) -> None:
        rotated = len(ring.secret) > 1 or ring.revoked  # until then the setting's key stays off the disk
        self.put(RING, msgspec.json.encode(ring if rotated else Ring([], ring.publishable)).decode())
        if ring.secret and not self._settings.api_key:
            self.put(NAME, ring.secret[-1])


class Keys:
    """The keys that work now, for a server. A thread follows the store, so a check costs no read."""

    def __init__(self, settings: Settings) -> None:
        self._store = KeyStore(settings)
        self._store.newest()
        self._ring = self._store.read()
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def secret(self) -> list[str]:
        """Oldest first."""
        return self._ring.secret

    def is_secret(self, key: str) -> bool:
        return _among(key, self._ring.secret)

    def is_publishable(self, key: str) -> bool:
        return _among(key, self._ring.publishable)

    def _follow(self) -> None:
        reported = None
        while True:
            time.sleep(REFRESH_SECONDS)
            try:
                if (ring := self._store.read()).secret:
                    self._ring, reported = ring, None
            except (SlatewiseError, OSError) as error:
                if reported != (reported := str(error)):
                    logger.warning("still using the keys that were read before: %s", error)


def api_key(settings: Settings) -> str:
    return KeyStore(settings).newest()


def publishable_key(settings: Settings) -> str:
    return KeyStore(settings).newest(publishable=True)


def bearer(authorization: str | None) -> str:
    """The key in an Authorization header, or nothing."""
    scheme, _, key = (authorization or "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def _of_kind(ring: Ring, publishable: bool) -> list[str]:
    return ring.publishable if publishable else ring.secret


def _among(key: str, keys: list[str]) -> bool:
    return any(hmac.compare_digest(key.encode(errors="replace"), one.encode()) for one in keys)


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
