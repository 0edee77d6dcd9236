"""The demo's own home, which never mixes with a user's data."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from infra.cron import daily_from_tomorrow
from infra.launcher import down
from slatewise.disk import close_home, make_home
from slatewise.errors import UsageError
from slatewise.settings import Settings

DEFAULT_HOME = ".slatewise-demo"
SHOP_PATH = "/shop"  # on the console's port
MARK = "demo"
MARK_TEXT = "`slatewise demo` empties this folder each time that it runs.\n"


def is_demo(home: Path) -> bool:
    return (home / MARK).is_file() and (home / MARK).read_bytes() == MARK_TEXT.encode()


def fresh_settings(user: Settings, home: Path, files: Sequence[Path]) -> Settings:
    """Empty an earlier demo's home. Of the user's settings, keep the mirror and how to read their log."""
    if home.exists() and any(home.iterdir()):
        if not is_demo(home):
            raise UsageError(f"{home} holds other data: give the demo an empty --home, or none")
        if any(file.resolve().is_relative_to(home) for file in files):
            raise UsageError(f"the demo empties {home}: move your files out of it")
        down(home)
        shutil.rmtree(home)
    make_home(home)
    close_home(home)
    (home / MARK).write_text(MARK_TEXT)
    kept = ["kafka_mirror", *(("first_position", "attribution_seconds", "ignore_fields") if files else ())]
    # No nightly run may fall in the middle of the demo's own training.
    return Settings(home=home, schedule=daily_from_tomorrow(), **{name: getattr(user, name) for name in kept})
