"""The API key."""

import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from slatewise.disk import make_home
from slatewise.errors import SlatewiseError
from slatewise.settings import Settings

NAME = "api-key"


def api_key(settings: Settings) -> str:
    """The `api_key` setting, or else a key that is made on first use.

    That one is in the home, readable by its owner alone. With `storage_url` it is in the database, since
    whoever queries the tables may read the bucket.
    """
    if settings.api_key:
        return settings.api_key
    if settings.storage_url:
        from slatewise.registry.database import Database  # SQLAlchemy is slow to import

        return Database(settings).set_default(NAME, secrets.token_hex(24))
    file = settings.home / NAME
    if not file.exists():
        make_home(settings.home)
        with tempfile.NamedTemporaryFile("w", dir=settings.home) as draft, suppress(FileExistsError):
            print(secrets.token_hex(24), file=draft, flush=True)
            # Unlike a rename, a link never replaces the key of a process that came first.
            file.hardlink_to(Path(draft.name))
    if key := file.read_text().strip():
        return key
    raise SlatewiseError(f"{file} is empty: delete it to get a new key")
