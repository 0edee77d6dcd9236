"""The example that opens the manual's page on mappings."""

import re
import tomllib
from pathlib import Path

import msgspec

from slatewise.mapping import Mapping

_PAGE = (Path(__file__).parents[3] / "docs/mappings.md").read_text()
LINES, TOML = (re.search(rf"```{language}\n(.*?)```", _PAGE, re.S)[1] for language in ("json", "toml"))
EVENTS = list(map(msgspec.json.decode, LINES.splitlines()))
SHOP = msgspec.convert(tomllib.loads(TOML)["mappings"]["shop"], Mapping)
