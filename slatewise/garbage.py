"""Keeps the garbage collector's pauses few and short."""

import atexit
import gc


def collect_rarely(objects: int = 200_000) -> None:
    """At its default the collector takes a third of the time of heavy imports and of reading events."""
    gc.set_threshold(objects)


def freeze_heap() -> None:
    """Spare what is loaded by now from collections, since a full one over the libraries takes 100 ms."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # or a DuckDB connection outlives the interpreter, and aborts the process
