"""One spelling for each name and each text, whichever way it comes in. Ids alone stay byte for byte."""

from functools import lru_cache
from typing import Any
from unicodedata import normalize

from msgspec.structs import replace

from slatewise.events import Answer, Event, Fields, Impression, Record


@lru_cache(4096)
def normal_name(name: str) -> str:
    """Of a field, a surface or an action: `Add to cart` is `add_to_cart`, and `unitPrice` is `unitprice`."""
    lower = normalize("NFKC", name).lower()
    return "_".join(normalize("NFKC", lower).split())  # some accents compose only with a small letter


def normal_value[T](value: T) -> T:
    """`é` is one letter, also where it came as `e` and an accent. Case is kept."""
    found: Any = value
    if type(found) is str:
        found = normalize("NFC", found)
    elif type(found) is list:
        found = [normalize("NFC", one) if type(one) is str else one for one in found]
    return found  # type: ignore[no-any-return]


def normal_fields(fields: Fields | None) -> Fields:
    """Of two names that come to the same, the later holds, as with a repeated key in JSON."""
    return {normal_name(name): normal_value(value) for name, value in fields.items()} if fields else {}


def normal_event(event: Event) -> Event:
    if isinstance(event, Record):
        return replace(event, fields=normal_fields(event.fields))
    if isinstance(event, Impression) and event.item_fields:
        event = replace(event, item_fields=list(map(normal_fields, event.item_fields)))
    if isinstance(event, Answer) and event.candidate_fields:
        event = replace(event, candidate_fields=list(map(normal_fields, event.candidate_fields)))
    if isinstance(event, Impression | Answer) and (event.fields or event.surface):
        return replace(event, fields=normal_fields(event.fields), surface=normal_name(event.surface))
    return event
