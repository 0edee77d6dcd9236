"""The Feast repository in a home, for the `feast` command. It comes from the settings, and has no secret."""

import hashlib
from copy import copy
from pathlib import Path
from typing import Any

import yaml

from feature_repo.views import items as item_views
from feature_repo.views import users as user_views
from slatewise.disk import write_whole
from slatewise.errors import UsageError
from slatewise.settings import PREFIX, Settings, load_settings
from slatewise.storage import Storage

_STORES = "redis_url", "storage_url"
_DEFINITIONS = """from pathlib import Path

from feature_repo.definitions import define
from feature_repo.repository import settings_of

globals().update(define(settings_of({needed!r}, Path(__file__).parent)))
"""


def repository(settings: Settings) -> Path:
    return settings.home / "feast"


def configuration(given: Settings | list[str]) -> dict[str, Any]:
    """Each adapter is given the settings, or else the names of those that it must find."""
    config: dict[str, Any] = yaml.safe_load(Path(__file__).with_name("feature_store.yaml").read_text())
    for section in "registry", "online_store", "offline_store":
        config[section]["settings"] = copy(given)
    return config


def settings_of(given: Settings | list[str], folder: Path | None) -> Settings:
    """What an adapter was given. The `feast` command loads the settings as the home's own commands do."""
    if isinstance(given, Settings):
        return given
    settings = load_settings(Path(folder or ".").resolve().parent)
    for name in given:
        if not getattr(settings, name):
            raise UsageError(f"this home uses {name}: set {PREFIX}{name.upper()}")
    return settings


def digest(settings: Settings) -> str:
    """Changes with the definitions. The feature service carries it as a tag."""
    schemas = {name: view.schema for name, view in (item_views.VIEWS | user_views.VIEWS).items()}
    return hashlib.sha256(repr([Storage(settings).root, schemas]).encode()).hexdigest()[:16]


def is_current(settings: Settings) -> bool:
    """False in a new or moved home, after a change of the stores or the views, and after `feast teardown`."""
    file = repository(settings) / "feature_store.yaml"
    registry = Storage(settings).get(configuration(settings)["registry"]["path"]) or b""
    return digest(settings).encode() in registry and file.exists() and file.read_text() == _text(settings)


def write_repository(settings: Settings) -> None:
    folder = repository(settings)
    write_whole(folder / "definitions.py", _DEFINITIONS.format(needed=_needed(settings)).encode())
    write_whole(folder / "feature_store.yaml", _text(settings).encode())


def _needed(settings: Settings) -> list[str]:
    return [name for name in _STORES if getattr(settings, name)]


def _text(settings: Settings) -> str:
    config = yaml.safe_dump(configuration(_needed(settings)), sort_keys=False)
    return f"# Written by Slatewise; changes are overwritten.\n{config}"
