"""Where numba keeps compiled code when it cannot write beside the source, as on a read-only file system."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def choose_kernel_cache() -> None:
    """Call it before numba is imported. Child processes inherit the choice."""
    if "NUMBA_CACHE_DIR" in os.environ or os.access(Path(__file__).parent, os.W_OK):
        return
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"slatewise-kernels-{os.geteuid()}")
        folder.mkdir(0o700, exist_ok=True)
        if folder.lstat().st_uid == os.geteuid():  # numba runs what it finds there
            os.environ["NUMBA_CACHE_DIR"] = str(folder)
