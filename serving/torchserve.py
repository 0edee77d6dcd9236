"""One TorchServe instance with nothing shared, nothing open that need not be, and nothing left behind."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import ts

from serving.archive import write_archive
from slatewise.java import LEAN, compile_java, find_java
from slatewise.settings import Settings

STARTUP_SECONDS = 900
STOP_SECONDS = 5
JAVA_OPTIONS = (
    *LEAN,
    "-Xmx1g",
    # The second compiler tier saves 40% of Java's time in a request. It would wait for 15,000 of those.
    *("-XX:TieredStopAtLevel=4", "-XX:Tier4InvocationThreshold=1000"),
    *("-XX:Tier4MinInvocationThreshold=200", "-XX:Tier4CompileThreshold=2000"),
    "-Dio.netty.leakDetection.level=disabled",
    # Java would warn of its Netty at every start.
    "--enable-native-access=ALL-UNNAMED",
    "--sun-misc-unsafe-memory-access=allow",
)

# The pipe to this shell closes however its parent ends, SIGKILL included. It then ends the process group.
_TETHER = 'exec 3<&0; (read _ <&3; rm -rf "$0"; kill -KILL 0) & exec "$@"'

_LOGGING = """\
appender.out.type = Console
appender.out.name = out
appender.out.target = SYSTEM_ERR
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = %d{DEFAULT} %p torchserve: %m%n
rootLogger.level = warn
rootLogger.appenderRef.out.ref = out
"""
_FILES = {
    "log4j2.properties": _LOGGING,
    "ts/version.txt": ts.__version__,
    "ts/model_service_worker.py": "from serving.worker import main\n\nmain()\n",
    "ts/configs/metrics.yaml": "ts_metrics: {}\nmodel_metrics: {gauge: []}\n",  # the handler counts instead
}


@contextmanager
def torchserve(settings: Settings, port: int) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """Run the JVM. Yields it and its folder, where `metrics/` has the handlers' counts."""
    java = find_java()
    # Not under the home: the workers' sockets go here, and a socket's path has at most 104 bytes.
    with tempfile.TemporaryDirectory(prefix="slatewise-", ignore_cleanup_errors=True) as name:
        folder, package = Path(name), Path(ts.__file__).parent
        write_archive(settings, folder / "slatewise.mar")
        jar = package / "frontend/model-server.jar"
        compile_java(java, sorted(Path(__file__).parent.glob("*.java")), jar, folder / "front.jar")
        for part in "metrics", "ts/configs":
            (folder / part).mkdir(parents=True)
        for file, text in (_FILES | {"config.properties": _configuration()}).items():
            (folder / file).write_text(text)
        command = [
            *("sh", "-c", _TETHER, name, java, *JAVA_OPTIONS),
            f"-Dmodel_server_home={folder}",
            f"-Djava.io.tmpdir={folder}",
            "-Dlog4j.configurationFile=log4j2.properties",
            *(f"-Dslatewise.host={settings.host}", f"-Dslatewise.port={port}"),
            f"-Dslatewise.workers={settings.serving_workers or ''}",
            *("-cp", f"front.jar:{jar}", "Front"),
            *("--python", sys.executable, "-f", "config.properties", "-s", name, "-ncs"),
        ]
        environment = {key: value for key, value in settings.environment().items() if key[:3] != "TS_"}
        environment |= {"PROMETHEUS_MULTIPROC_DIR": str(folder / "metrics")}
        # A request's products are too small to share well, and idle threads spin on the other roles' cores.
        environment.setdefault("OMP_NUM_THREADS", "1")
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=2, process_group=0
        ) as jvm:
            try:
                yield jvm, folder
            finally:
                _stop(jvm)


def workers_among(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    return [one for one in processes if "--sock-type" in one.cmdline()]


def _stop(jvm: subprocess.Popen[bytes]) -> None:
    """Asked to end, TorchServe kills its workers. If it is killed, they send their last records and exit."""
    workers = []
    with suppress(psutil.NoSuchProcess):
        workers = workers_among(psutil.Process(jvm.pid).children())
    jvm.kill()
    deadline = time.monotonic() + STOP_SECONDS
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.02)


def _configuration() -> str:
    """The batch size stays 1: any other makes a lone request wait for company."""
    values = {
        "allowed_urls": "none",  # no port can load a model, but it would warn of its default
        # Its own tokens expire in an hour. The handler checks a key instead.
        "disable_token_authorization": "true",
        "enable_metrics_api": "false",
        "disable_system_metrics": "true",
        "decode_input_request": "false",
        "default_startup_timeout": STARTUP_SECONDS,
        "job_queue_size": 1000,
        "max_response_size": 2**27,
        "number_of_gpu": 0,
    }
    return "".join(f"{key}={value}\n" for key, value in values.items())
