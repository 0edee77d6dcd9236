"""Turns other tools' events into ours, in one way for files, Kafka topics and HTTP."""

import tomllib
from functools import cache
from importlib.resources import files

import msgspec

from slatewise.errors import UsageError
from slatewise.events import CLICK
from slatewise.mapping import Mapping
from streaming.mapping.mapper import Mapper
from streaming.mapping.metarank import Metarank
from streaming.mapping.snowplow import Snowplow

METARANK = Metarank.name
Translator = Mapper | Metarank


@cache
def presets() -> dict[str, Mapping]:
    text = files(__name__).joinpath("presets.toml").read_text("utf-8")
    return msgspec.convert(tomllib.loads(text), dict[str, Mapping])


def open_mapping(name: str, mappings: dict[str, Mapping] | None, first_position: int) -> Translator:
    """The last two are the settings. A mapping with a preset's name replaces only the keys that it gives."""
    known = {METARANK: Mapping()} | presets() | (mappings or {})
    if name not in known:
        raise UsageError(f"there is no mapping {name[:60]!r}; there are {', '.join(sorted(known))}")
    own = known[name]
    given = msgspec.to_builtins(own)
    if name == METARANK:
        if given.keys() - {"topics", "events"} or set(own.events.values()) - {CLICK}:
            raise UsageError('setting mappings.metarank: it takes only topics, and events that are "click"')
        return Metarank([CLICK, *own.events])
    preset = presets().get(name, own)
    merged = msgspec.structs.replace(preset, **given | {"events": preset.events | own.events})
    return (Snowplow if name == "snowplow" else Mapper)(name, merged, first_position)


def open_mappings(mappings: dict[str, Mapping] | None, first_position: int) -> dict[str, Translator]:
    """Every preset and every mapping of the settings, by name."""
    names = METARANK, *presets(), *(mappings or {})
    return {name: open_mapping(name, mappings, first_position) for name in names}
