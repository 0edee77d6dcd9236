"""Keeps the garbage collector's pauses short in a process that runs for long."""

import atexit
import gc


def freeze_heap() -> None:
    """Spare what is loaded by now from collections, since a full one over the libraries takes 100 ms."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # or a DuckDB connection outlives the interpreter, and aborts the process
