"""The format of a home's log, and the migration of an earlier one on first use."""

import threading
from pathlib import Path

from slatewise.disk import locked
from slatewise.errors import check_format
from slatewise.settings import Settings

FORMAT = 2

_thread = threading.local()


def migrate(settings: Settings) -> None:
    """Costs the reading of one small file, unless there is something to migrate."""
    old = settings.home / "offline"
    if not getattr(_thread, "migrating", False) and _format(old) < FORMAT:
        with locked(old / "migration.lock"):
            try:
                _thread.migrating = True  # the migration itself opens the log
                if _format(old) < FORMAT:
                    from feature_repo.offline.format_1 import migrate_home

                    migrate_home(settings, old)
            finally:
                _thread.migrating = False


def _format(old: Path) -> int:
    try:
        found = int((old / "format").read_text())
    except FileNotFoundError, NotADirectoryError:
        return FORMAT
    check_format(f"the log in {old}", found, FORMAT)
    return found
