"""TorchServe's Python worker, without the costs that a ranking has no use for."""

import logging
import socket
import sys
from types import ModuleType, SimpleNamespace

from slatewise.garbage import collect_rarely


def main() -> None:
    collect_rarely()
    # TorchServe imports PyTorch only to serialize the tensors that a handler may return. Ours returns bytes.
    sys.modules["torch"] = ModuleType("torch")
    from ts.arg_parser import ArgParser
    from ts.model_service_worker import TorchModelServiceWorker

    del sys.modules["torch"]

    logging.basicConfig(stream=sys.stdout, format="%(message)s", level=logging.INFO)  # the JVM reads these
    given = ArgParser.model_service_worker_args().parse_args()
    worker = TorchModelServiceWorker(
        given.sock_type, given.sock_name, given.host, given.port, given.metrics_config
    )
    worker.metrics_cache.add_time = lambda *_: None  # a log line for each request, which nothing reads
    handle = worker.handle_connection
    worker.handle_connection = lambda connection: handle(_buffered(connection))
    worker.run_server()


def _buffered(connection: socket.socket) -> SimpleNamespace:
    """A request would take some thirty reads, and after each it may have to wait for the interpreter."""
    return SimpleNamespace(recv=connection.makefile("rb").read, sendall=connection.sendall)
