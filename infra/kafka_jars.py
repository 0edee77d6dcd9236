"""Apache Kafka's jars: fetched into the user's cache, and checked against `kafka.sha256` at each use."""

import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from slatewise.disk import user_cache, write_whole
from slatewise.errors import SlatewiseError

VERSION = "4.4.0"
# The SHA-256 and the Maven path of `kafka_2.13`, of all that it needs to run, and of `slf4j-simple`.
PINS = Path(__file__).with_name("kafka.sha256")


class BrokerUnavailable(SlatewiseError):
    """Kafka cannot be fetched, or does not run on this machine."""


def fetch_kafka(mirror: str | None = None) -> list[Path]:
    """The class path. A jar that is missing or has changed is fetched again."""
    folder = user_cache() / f"kafka-{VERSION}"
    pins = {path: digest for digest, path in map(str.split, PINS.read_text().splitlines())}
    jars = {path: folder / Path(path).name for path in pins}
    wanted = [path for path, jar in jars.items() if not jar.exists() or _hash(jar.read_bytes()) != pins[path]]
    if wanted:
        logging.getLogger(__name__).info("fetching Apache Kafka %s into %s", VERSION, folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(lambda path: write_whole(jars[path], _get(mirror, path, pins[path])), wanted))
        except OSError as error:
            # The mirror is not quoted, since its URL may hold a password.
            source = "kafka_mirror" if mirror else "Maven Central (kafka_mirror can name another source)"
            raise BrokerUnavailable(f"cannot fetch Kafka from {source}: {error}") from None
    return list(jars.values())


def _get(mirror: str | None, path: str, digest: str) -> bytes:
    from jgo.constants import MAVEN_CENTRAL_URL
    from jgo.util import http

    response = http.get(f"{(mirror or MAVEN_CENTRAL_URL).rstrip('/')}/{path}", timeout=60)
    if not response.ok:
        raise OSError(f"HTTP {response.status_code} for {path}")
    if _hash(response.content) != digest:
        raise OSError(f"{path} does not have its pinned SHA-256")
    return bytes(response.content)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
