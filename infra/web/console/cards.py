"""Items as a page shows them: with the title and the picture that their records give."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import polars as pl

from feature_repo.offline.queries import collect
from feature_repo.offline.sources import Sources
from slatewise.events import Fields
from slatewise.settings import Settings

TITLES = "title", "name", "item_name", "product_name", "headline"
PICTURES = "image", "image_url", "imageurl", "image_link", "picture", "thumbnail", "poster", "photo"
_PICTURE_ADDRESS = re.compile(r"https?://|data:image/", re.IGNORECASE)


class Card(NamedTuple):
    id: str
    title: str
    picture: str = ""
    available: bool = True
    fields: Fields | None = None  # None if the item has no record


def read_cards(settings: Settings, item_ids: Iterable[str]) -> dict[str, Card]:
    """One for each id, as of the last materialization."""
    cards = {item: Card(item, item) for item in item_ids}
    return cards | find_cards(settings, pl.col("item_id").is_in(list(cards)), len(cards)) if cards else {}


def find_cards(settings: Settings, condition: pl.Expr, most: int) -> dict[str, Card]:
    rows = (
        Sources(settings).scan("items").filter(condition).select("item_id", "available", "fields").head(most)
    )
    return {row[0]: _card(*row) for row in collect(settings, rows).iter_rows()}


def _card(item_id: str, available: bool, encoded: str) -> Card:
    fields = msgspec.json.decode(encoded)
    title = next(iter(_texts(fields, TITLES)), item_id)
    picture = next(filter(_PICTURE_ADDRESS.match, _texts(fields, PICTURES)), "")
    return Card(item_id, title[:200], picture, available, fields)


def _texts(fields: Fields, names: Iterable[str]) -> list[str]:
    """The values of those fields, with a list's first standing for it."""
    values = (value[0] if value and isinstance(value, list) else value for value in map(fields.get, names))
    return [text for value in values if value and (text := str(value).strip())]
