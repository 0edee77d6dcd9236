"""One Apache Kafka broker on this machine, in KRaft mode, listening on loopback only."""

import socket
import subprocess
import uuid
from base64 import b32encode
from collections.abc import Mapping
from pathlib import Path

from infra.child import Child
from infra.kafka_jars import BrokerUnavailable, fetch_kafka
from infra.ports import LOOPBACK, lasting_ports
from slatewise.java import LEAN, find_java

LOG_OPTIONS = ("defaultLogLevel=warn", "showDateTime=true", "dateTimeFormat=yyyy-MM-dd HH:mm:ss")

PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "log.dirs": "data",  # relative, since a comma in the home's path would split it
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "CLIENT",
    "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "log.flush.interval.messages": 1,  # with no replica, only the disk can stand behind an acknowledgement
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "broker.heartbeat.interval.ms": 500,  # a start takes several heartbeats
    "broker.session.timeout.ms": 6000,  # and after a kill, one session
    "metadata.max.idle.interval.ms": 0,  # or an idle broker syncs an empty record twice a second
    "log.cleaner.dedupe.buffer.size": 8 << 20,
}


class Broker(Child):
    """Keeps its messages and, while they are free, its ports in `folder`.

    `properties` add to and replace the broker's own. Clients connect to the listener named CLIENT.
    """

    def __init__(
        self,
        folder: Path,
        properties: Mapping[str, object] | None = None,
        log: Path | None = None,
        mirror: str | None = None,
    ) -> None:
        self._java = [find_java(), *LEAN, "-Xmx512m", "-cp", ":".join(map(str, fetch_kafka(mirror)))]
        self._java += [f"-Dorg.slf4j.simpleLogger.{option}" for option in LOG_OPTIONS]
        self._file = folder.resolve() / "server.properties"
        folder.mkdir(parents=True, exist_ok=True)
        ports = lasting_ports(folder / "ports.json", "client", "controller")
        self.port = ports["client"]
        self.address, controller = f"{LOOPBACK}:{self.port}", f"{LOOPBACK}:{ports['controller']}"
        own = {
            "listeners": f"CLIENT://{self.address},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
        }
        lines = {**PROPERTIES, **own, **(properties or {})}.items()
        self._file.write_text("".join(f"{name}={value}\n" for name, value in lines))
        super().__init__("kafka", [*self._java, "kafka.Kafka", self._file], log or folder / "logs/kafka.log")
        self.folder = folder

    def start(self) -> None:
        if not (self.folder / "data" / "meta.properties").exists():
            self._format()
        super().start()

    def ready(self) -> bool:
        """Kafka opens its port last of all, once it can serve."""
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0

    def _format(self) -> None:
        cluster = b32encode(uuid.uuid4().bytes).decode()[:22]
        command = [*self._java, "kafka.tools.StorageTool", "format", "-t", cluster, "-c", str(self._file)]
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=self.folder, text=True
        )
        if done.returncode:
            raise BrokerUnavailable(f"kafka could not prepare {self.folder}:\n{done.stdout[-2000:]}")
