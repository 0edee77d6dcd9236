"""Numba's cache, for kernels that draw on other files. On its own it notices changes to one file only."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import njit

_HERE = Path(__file__).parent
_SHARED = [*sorted(_HERE.rglob("*.py")), _HERE.parent / "clock.py"]
_DIGEST = sha256(b"".join(map(Path.read_bytes, _SHARED))).hexdigest()


def compiled[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """As `njit(cache=True)`, but an upgrade or an edit of a shared file has the function compiled again."""

    def decorate(function: F) -> F:
        kernel: Any = njit(cache=True, **options)(function)
        if kernel is not function:  # as it is under NUMBA_DISABLE_JIT
            index = kernel._cache._cache_file
            index._source_stamp = index._source_stamp, _DIGEST
        return kernel  # type: ignore[no-any-return]

    return decorate
