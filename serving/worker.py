"""TorchServe's Python worker. It loads the handler in the usual way, and then passes it requests directly.

The JVM sends a request as parts, each after its length, and ends a list of parts with a length of -1.
"""

import logging
import socket
import sys
from collections.abc import Callable
from functools import cache, partial
from http.client import responses
from itertools import chain
from types import ModuleType
from typing import TYPE_CHECKING, Any

from slatewise.garbage import collect_rarely

if TYPE_CHECKING:
    from serving.handler import Handler

_END = (-1).to_bytes(4, signed=True)
_SUCCESS = (200).to_bytes(4) + bytes(4)  # of the batch, with an empty message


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
    worker.handle_connection = partial(_serve, worker.load_model)
    worker.run_server()


def _serve(load_model: Callable[[Any], Any], connection: socket.socket) -> None:
    from ts.protocol.otf_message_handler import create_load_model_response, retrieve_msg

    service, outcome, code = load_model(retrieve_msg(connection)[1])
    connection.sendall(create_load_model_response(code, outcome))
    if service is None:
        sys.exit(outcome)

    handler, read = service._entry_point.__self__, connection.makefile("rb").read
    while read(1) == b"I":
        _pass_on(handler, read, connection)
    sys.exit()  # the JVM has gone


def _pass_on(handler: Handler, read: Callable[[int], bytes], connection: socket.socket) -> None:
    request_id, *pairs = _parts(read)
    headers = dict(zip(map(bytes.lower, pairs[::2]), pairs[1::2], strict=True))
    triples = _parts(read)  # the name, type and value of each input
    inputs = dict(zip(triples[::3], triples[2::3], strict=True))
    read(4)  # the end of the batch, which has one request
    status, body, account = handler.answer(inputs.get(b"body"), headers)
    connection.sendall(b"".join([_SUCCESS, _part(request_id), _heading(status), _part(body), _END]))
    account()


@cache
def _heading(status: int) -> bytes:
    """An answer's content type, status, phrase and headers."""
    from serving.handler import response_headers  # loaded by now

    headers = response_headers(status)
    start = _part(b"application/json") + status.to_bytes(4) + _part(responses[status].encode())
    texts = [_part(text.encode()) for text in chain.from_iterable(headers.items())]
    return b"".join([start, len(headers).to_bytes(4), *texts])


def _parts(read: Callable[[int], bytes]) -> list[bytes]:
    parts = []
    while (size := read(4)) != _END:
        if not size:
            sys.exit()  # the JVM has gone
        parts.append(read(int.from_bytes(size)))
    return parts


def _part(content: bytes) -> bytes:
    return len(content).to_bytes(4) + content
