"""Signs of life from a long job: a bar on a terminal, and elsewhere lines in the log."""

import io
import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

LINE_SECONDS = 20.0

logger = logging.getLogger(__name__)


def note(text: str) -> None:
    """Say which step has been reached, unless bars show that."""
    if not sys.stderr.isatty():
        logger.info("%s", text)


def bar(steps: Iterable[Any] | None, title: str, total: int | None, unit: str, *, hidden: bool) -> Any:
    """Iterate over it, or call `update` in a `with` block."""
    if sys.stderr.isatty():
        return tqdm(steps, title, total, leave=False, unit=unit, disable=hidden)
    pace = {"mininterval": LINE_SECONDS, "maxinterval": LINE_SECONDS, "delay": LINE_SECONDS}
    return tqdm(steps, title, total, leave=False, file=_Lines(), ncols=0, unit=unit, disable=hidden, **pace)


class _Lines(io.StringIO):
    def write(self, drawn: str) -> int:
        if text := drawn.replace("\x1b[A", "").strip():  # without what moves the cursor
            note(text)
        return len(drawn)
