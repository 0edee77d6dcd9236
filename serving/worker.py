"""TorchServe's Python worker, without the costs that a ranking has no use for."""

import logging
import socket
import sys
from collections.abc import Callable
from types import ModuleType

from slatewise.garbage import collect_rarely


def main() -> None:
    collect_rarely()
    # TorchServe imports PyTorch only to serialize the tensors that a handler may return. Ours returns bytes.
    sys.modules["torch"] = ModuleType("torch")
    from ts.arg_parser import ArgParser
    from ts.model_service_worker import TorchModelServiceWorker
    from ts.protocol import otf_message_handler as protocol

    del sys.modules["torch"]

    logging.basicConfig(stream=sys.stdout, format="%(message)s", level=logging.INFO)  # the JVM reads these
    given = ArgParser.model_service_worker_args().parse_args()
    worker = TorchModelServiceWorker(
        given.sock_type, given.sock_name, given.host, given.port, given.metrics_config
    )
    worker.metrics_cache.add_time = lambda *_: None  # a log line for each request, which nothing reads
    protocol._retrieve_buffer, protocol._retrieve_int = _Connection.read, _Connection.read_number
    handle = worker.handle_connection
    worker.handle_connection = lambda connection: handle(_Connection(connection))
    worker.run_server()


class _Connection:
    """To the JVM. A request has some thirty parts, which TorchServe would each gather from the socket."""

    def __init__(self, connection: socket.socket) -> None:
        self._read, self._send = connection.makefile("rb").read, connection.sendall
        self._waiting: list[Callable[[], None]] = []
        self.after_answer = self._waiting.append  # for the handler's work that the caller need not wait for

    def read(self, size: int) -> bytes:
        if len(content := self._read(size)) < size:
            sys.exit()  # the JVM has gone
        return content

    def read_number(self) -> int:
        return int.from_bytes(self.read(4), signed=True)

    def sendall(self, answer: bytes) -> None:
        self._send(answer)
        while self._waiting:
            self._waiting.pop()()
