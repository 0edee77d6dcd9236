"""Real servers for tests, on loopback. Each has start(), kill(), restart() and stop(), and keeps its port."""

import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.request
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

import infra
from infra.broker import Broker
from infra.child import Child
from infra.kafka_jars import BrokerUnavailable, fetch_kafka
from infra.ports import free_ports
from slatewise.java import JavaMissing, find_java
from slatewise.settings import Settings
from slatewise.storage import Storage, StorageError


def missing(reason):
    """Skip the test, or fail it where nothing may be missing."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name, *folders):
    path = os.pathsep.join([os.environ["PATH"], *map(str, folders)])
    return shutil.which(name, path=path) or missing(f"{name} is not installed")


def need_kafka():
    try:
        find_java()
        fetch_kafka()
    except (BrokerUnavailable, JavaMissing) as error:
        missing(str(error))


def wait_for(condition, seconds=120):
    """The first true value of `condition`. A costly one is asked less often."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while True:
        before = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        pause = min(2 * pause, 0.25)
        time.sleep(max(pause, min(10 * (time.thread_time() - before), 1)))


def lag(settings):
    """Asks again if the broker took too long to answer."""
    from streaming.worker.lag import lag

    [found] = wait_for(lambda: (found := lag(settings)) is not None and [found])
    return found


class Server:
    """`with` starts and stops it."""

    child: Child

    def start(self):
        self.child.start()
        try:
            self.child.wait_until(self.ready)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        self.child.stop(grace=0)

    def restart(self):
        """SIGKILL, then start again with the same data."""
        self.kill()
        self.start()

    def stop(self):
        self.kill()

    @contextmanager
    def awake(self):
        """It is suspended afterwards, since an idle Kafka or SeaweedFS takes 3% of a core."""
        os.kill(self.child.pid, signal.SIGCONT)
        self.child.wait_until(self.ready)
        yield self
        os.kill(self.child.pid, signal.SIGSTOP)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class _Broker(Broker):
    """Formatting takes a JVM of its own, so later brokers copy the first one's files."""

    _formatted = {}

    def _format(self):
        data = self.folder / "data"
        if not self._formatted:
            super()._format()
            files = filter(Path.is_file, data.rglob("*"))
            self._formatted.update({file.relative_to(data): file.read_bytes() for file in files})
        for name, content in self._formatted.items():
            (data / name).parent.mkdir(parents=True, exist_ok=True)
            (data / name).write_bytes(content)


class Kafka(Server):
    """For SASL or TLS, map the CLIENT listener to that protocol in `listener.security.protocol.map`."""

    def __init__(self, folder, properties=None):
        need_kafka()
        self.child = _Broker(Path(folder), properties)
        self.address, self.ready = self.child.address, self.child.ready


class Redis(Server):
    """With the persistence settings that Slatewise ships."""

    def __init__(self, folder, *options):
        [self.port] = free_ports(0)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._databases = iter(range(1, 1024))
        command = [
            program("redis-server"),
            Path(infra.__file__).with_name("redis.conf"),
            "--bind",
            "127.0.0.1",
        ]
        command += ["--port", str(self.port), "--databases", "1024", *options]
        self.child = Child("redis", command, Path(folder) / "logs" / "redis.log")

    def ready(self):
        answer = subprocess.run([program("redis-cli"), "-p", str(self.port), "ping"], capture_output=True)
        return answer.stdout.startswith((b"PONG", b"NOAUTH"))

    def new_database(self):
        return f"redis://127.0.0.1:{self.port}/{next(self._databases)}"


class Postgres(Server):
    """In a folder of its own: it refuses to run as root, and no other user may enter pytest's folders."""

    def __init__(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._bin = Path(program("initdb", *debian)).resolve().parent
        [self.port] = free_ports(0)
        self._folder = Path(tempfile.mkdtemp(prefix="slatewise-postgres-"))
        user = []
        if os.geteuid() == 0:
            shutil.chown(self._folder, "nobody")
            user = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]
        data = ["-D", self._folder / "data"]
        create = [
            *user,
            self._bin / "initdb",
            *data,
            "-U",
            "slatewise",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(create, check=True, cwd=self._folder, stdout=subprocess.DEVNULL)
        command = [
            *user,
            self._bin / "postgres",
            *data,
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            "-F",
        ]
        self.child = Child("postgres", command, self._folder / "logs" / "postgres.log")

    def ready(self):
        return self.sql("SELECT 1", check=False).returncode == 0

    def sql(self, statement, check=True):
        server = f"postgresql://slatewise@127.0.0.1:{self.port}/postgres"
        return subprocess.run([self._bin / "psql", server, "-c", statement], check=check, capture_output=True)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.sql(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://slatewise@127.0.0.1:{self.port}/{name}"

    def stop(self):
        self.child.stop(grace=2)  # a killed one leaves its shared memory behind
        shutil.rmtree(self._folder)


class PgBouncer(Server):
    """In transaction mode, with few sessions, which it hands out in turn and wipes after each transaction."""

    def __init__(self, postgres, folder):
        [self.port] = free_ports(0)
        self._behind, folder = postgres.port, Path(folder)
        folder.mkdir()
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=slatewise\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
            "server_reset_query_always = 1\n"
        )
        user = ["--user", "nobody"] if os.geteuid() == 0 else []
        command = [program("pgbouncer", "/usr/sbin"), *user, "pgbouncer.ini"]
        self.child = Child("pgbouncer", command, folder / "logs" / "pgbouncer.log")

    def ready(self):
        return "process up" in self.child.output()

    def before(self, url):
        return url.replace(f":{self._behind}/", f":{self.port}/")


class S3(Server):
    """SeaweedFS with one bucket. Its clients always get keys, so none looks for them elsewhere."""

    KEY = "slatewise"

    def __init__(self, folder, *options, secret="only-for-tests"):
        weed = program("weed", Path(__file__).parents[1] / ".venv/seaweedfs/bin")
        (Path(folder) / "data").mkdir(parents=True)
        parts = "master", "volume", "filer", "s3"
        names = [f"{part}.port{grpc}" for part in parts for grpc in ("", ".grpc")]
        # It binds some only after seconds, so they lie below those that Linux gives to any connection.
        wishes = random.SystemRandom().sample(range(20_000, 32_000), len(names))
        self.ports = dict(zip(names, free_ports(*wishes), strict=True))
        self.endpoint, self.secret = f"http://127.0.0.1:{self.ports['s3.port']}", secret
        # Of two options with one name, the later counts.
        command = [weed, "server", "-volume.max=100", *options, "-s3", "-dir=data", "-s3.port.iceberg=0"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        command += [f"-{name}={port}" for name, port in self.ports.items()]
        keys = {"AWS_ACCESS_KEY_ID": self.KEY, "AWS_SECRET_ACCESS_KEY": secret}
        self.child = Child("seaweedfs", command, Path(folder) / "logs" / "seaweedfs.log", keys)

    def ready(self):
        try:
            bucket = f"http://127.0.0.1:{self.ports['filer.port']}/buckets/slatewise/.keep"
            urllib.request.urlopen(urllib.request.Request(bucket, b"", method="PUT"), timeout=5).close()
            storage = Storage(Settings(home=self.child.folder, **self.new_prefix()), seconds=1)
            for name in "first", "second":  # a new server takes one write at once, and the next after 15 s
                storage.put(name, b"ready")
        except OSError, StorageError:
            return False
        return True

    def new_prefix(self):
        """The settings of an empty store, as keyword arguments."""
        return {
            "storage_url": f"s3://slatewise/{uuid.uuid4().hex}",
            "storage_endpoint": self.endpoint,
            "storage_region": "us-east-1",
            "storage_access_key": self.KEY,
            "storage_secret_key": self.secret,
        }


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory):
    """Its session outlasts any suspension."""
    with Kafka(tmp_path_factory.mktemp("kafka"), {"broker.session.timeout.ms": 2**31 - 1}) as server:
        yield server


@pytest.fixture(scope="module")
def kafka(kafka_server):
    """A bootstrap address. Tests keep apart by `topic_prefix` and `kafka_group`."""
    with kafka_server.awake():
        yield kafka_server.address


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    return redis_server.new_database()


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_database()


@pytest.fixture(scope="session")
def pgbouncer(postgres_server, tmp_path_factory):
    with PgBouncer(postgres_server, tmp_path_factory.mktemp("pooler") / "pgbouncer") as server:
        yield server


@pytest.fixture
def pooled_url(pgbouncer, postgres_url):
    return pgbouncer.before(postgres_url)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="module")
def s3(s3_server):
    with s3_server.awake():
        yield s3_server


@pytest.fixture
def s3_settings(tmp_path, s3, redis_url, postgres_url):
    """On S3, Redis and PostgreSQL. Another replica is the same with another `home`."""
    return Settings(home=tmp_path / "home", redis_url=redis_url, database_url=postgres_url, **s3.new_prefix())
