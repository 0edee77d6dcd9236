"""The Feast repository in a home, for the `feast` command. It names secrets by their variables."""

from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

import yaml

from feature_repo.online.store import FORMAT
from slatewise.disk import write_whole
from slatewise.registry import database_url
from slatewise.settings import Settings

MATERIALIZED = ("item_attributes", "item_click_rates", "attribute_click_rates")
_DEFINITIONS = """from pathlib import Path

from feature_repo.definitions import define

globals().update(define(Path(__file__).parents[1]))
"""


def repository(settings: Settings) -> Path:
    return settings.home / "feast"


def configuration(settings: Settings, *, secrets: bool) -> dict[str, Any]:
    config: dict[str, Any] = yaml.safe_load(Path(__file__).with_name("feature_store.yaml").read_text())
    for section, home in ("registry", quote(str(settings.home))), ("online_store", settings.home):
        config[section]["path"] = Template(config[section]["path"]).substitute(SLATEWISE_HOME=home)
    if settings.database_url:
        url = database_url(settings).render_as_string(hide_password=False)
        config["registry"]["path"] = url if secrets else "${SLATEWISE_DATABASE_URL}"
    if settings.redis_url:
        config["online_store"] = {
            "type": "feature_repo.adapters.UrlRedisOnlineStore",
            "connection_string": settings.redis_url if secrets else "${SLATEWISE_REDIS_URL}",
        }
    return config


def is_current(settings: Settings) -> bool:
    """False in a new home, in one that was moved, and after a change of stores or of their format."""
    file = repository(settings) / "feature_store.yaml"
    return file.exists() and file.read_text() == _text(settings)


def write_repository(settings: Settings) -> None:
    write_whole(repository(settings) / "definitions.py", _DEFINITIONS.encode())
    write_whole(repository(settings) / "feature_store.yaml", _text(settings).encode())


def _text(settings: Settings) -> str:
    heading = f"# Written by Slatewise for the home {str(settings.home)!r}; changes are overwritten.\n"
    heading += f"# The online store has format {FORMAT}.\n"
    return heading + str(yaml.safe_dump(configuration(settings, secrets=False), sort_keys=False))
