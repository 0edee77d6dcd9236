"""Runs a function of one shard over all the shards: in this process, on all cores, or on a Ray cluster."""

import atexit
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import chain, islice
from multiprocessing.context import SpawnContext, SpawnProcess
from operator import length_hint
from types import ModuleType
from typing import Any

from slatewise import cluster, progress
from slatewise.errors import SlatewiseError
from slatewise.garbage import collect_rarely
from slatewise.settings import Settings

Shard = tuple[int, int]  # its index, and how many there are

SHARD_ROWS = 400_000  # seconds of work, which pay for starting a process
AMPLE_SHARDS, GROWTH = 16, 4  # each reads some of every file, so beyond that many they first grow
MOST_SHARDS = 4096
AHEAD = 2  # shards under way or waiting to be taken, for each process

_kept = ContextVar[ProcessPoolExecutor | None]("kept", default=None)


def shards_for(rows: int, rows_per_shard: int | None = None) -> list[Shard]:
    """A power of two of them. The data's size alone decides, so results do not depend on the hardware."""
    count = 1 << (max(rows - 1, 0) // (rows_per_shard or SHARD_ROWS)).bit_length()
    if not rows_per_shard:
        count = max(min(count, AMPLE_SHARDS), count // GROWTH)
    count = min(count, MOST_SHARDS)
    return [(index, count) for index in range(count)]


def map_shards[S, T](
    settings: Settings,
    work: Callable[[S], T],
    shards: Iterable[S],
    title: str = "",
    meanwhile: Callable[[], object] | None = None,
) -> Iterator[T]:
    """`work(shard)` for each shard, in order. Only a few shards and results are in memory at a time.

    `work` is unpickled once in each process, which keeps it for all its shards. On Ray a shard runs again if
    its node is lost, so what it writes must be safe to write twice. A `title` shows progress.

    With `meanwhile`, even a single shard goes to a local process, if there are cores for that. It is then
    called here, once the first shards are under way.
    """
    total, rest = length_hint(shards), iter(shards)
    several = len(first := list(islice(rest, 2))) > 1
    shards = chain(first, rest)
    if settings.ray_address:
        results = _on_ray(settings, work, shards)
    elif (several or meanwhile) and (count := settings.processes or _cores()) > 1:
        results = _on_processes(work, shards, count, meanwhile)
    else:
        results = map(work, shards)
    yield from progress.bar(results, title, total or None, " shards", hidden=not (title and several))


@contextmanager
def same_workers(settings: Settings) -> Iterator[None]:
    """The jobs in here share their local processes, which take seconds to start."""
    with _pool(settings.processes or _cores()) as pool:
        token = _kept.set(pool)
        try:
            yield
        finally:
            _kept.reset(token)


def in_order[S, T](
    started: Iterable[S], result: Callable[[S], T], ahead: int, meanwhile: Callable[[], object] | None = None
) -> Iterator[T]:
    """Draw tasks from `started` no further than `ahead` beyond the one whose result is next."""
    rest = iter(started)
    pending = deque(islice(rest, ahead))
    if meanwhile:
        meanwhile()
    for task in rest:
        pending.append(task)
        yield result(pending.popleft())
    while pending:
        yield result(pending.popleft())


def _cores() -> int:
    import polars

    return polars.thread_pool_size()  # unlike `os.cpu_count`, it heeds a container's quota


def _on_processes[S, T](
    work: Callable[[S], T], shards: Iterable[S], count: int, meanwhile: Callable[[], object] | None
) -> Iterator[T]:
    pickled = pickle.dumps(work, pickle.HIGHEST_PROTOCOL)
    with ExitStack() as stack:
        pool = _kept.get() or stack.enter_context(_pool(count))
        started = (pool.submit(_run, None, pickled, shard) for shard in shards)
        yield from in_order(started, Future.result, AHEAD * count, meanwhile)


class _Worker(SpawnProcess):
    """Starts without running the caller's script again, so a script needs no `__main__` guard."""

    _starting = threading.Lock()

    def start(self) -> None:
        with self._starting:
            script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            try:
                super().start()
            finally:
                sys.modules["__main__"] = script


class _Spawning(SpawnContext):
    Process = _Worker


@contextmanager
def _pool(count: int) -> Iterator[ProcessPoolExecutor]:
    """It starts a process only when it has work for one."""
    # A fork would inherit the locks of library threads.
    pool = ProcessPoolExecutor(count, _Spawning(), _start_in_pool)
    try:
        yield pool
    except BrokenProcessPool:
        raise SlatewiseError(
            "a worker process died, most likely for lack of memory: lower the setting `processes`"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_in_pool() -> None:
    atexit.register(os._exit, 0)  # the pool waits for its workers, which need not take their libraries apart
    start_worker()


def start_worker() -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(OMP_NUM_THREADS="1", POLARS_MAX_THREADS="1")


def _on_ray[S, T](settings: Settings, work: Callable[[S], T], shards: Iterable[S]) -> Iterator[T]:
    """After a failure the probe is gone, which ends the waiting tasks. `ray.cancel` can abort the caller."""
    ray = cluster.connect(settings)
    task = ray.remote(num_cpus=1, max_retries=cluster.RETRIES, scheduling_strategy="SPREAD")(_run)
    with cluster.probing(settings) as probe:
        pickled = ray.put(pickle.dumps(work, pickle.HIGHEST_PROTOCOL))
        try:
            cores = max(1, int(ray.cluster_resources().get("CPU", 0)))
            yield from in_order(map(partial(task.remote, probe, pickled), shards), ray.get, AHEAD * cores)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, SlatewiseError | OSError):
                raise error.cause from None
            raise
        except ray.exceptions.RayError as error:
            raise SlatewiseError(f"a task failed on Ray: {error}") from None


def _run(probe: cluster.Probe | None, work: bytes, shard: Any) -> Any:
    if probe:
        probe.check()
    return _unpickled(work, probe and probe.path)(shard)


@lru_cache(1)
def _unpickled(work: bytes, _job: str | None) -> Any:
    """A Ray worker outlives a job, and must not use what it cached for an earlier one."""
    collect_rarely(1_000_000)  # more than a shard's batch of events
    return pickle.loads(work)
