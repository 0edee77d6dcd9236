"""Names for the simulator's numbered items and categories, so that the demo's shop reads like one."""

from typing import Any

CATEGORIES = (
    *("lamp", "mug", "backpack", "scarf", "kettle", "notebook", "chair", "rug", "tent", "clock"),
    *("jacket", "vase", "blanket", "helmet", "teapot", "wallet", "candle", "apron", "mirror", "basket"),
)
SERIES = "Alder", "Birch", "Cedar", "Elm", "Fern", "Hazel", "Ivy", "Larch", "Maple", "Rowan"
SIZES = "XS", "S", "M", "L", "XL"


def named(message: dict[str, Any]) -> dict[str, Any]:
    """Each of the default scenario's thousand items gets a title of its own, and a search a real word."""
    fields = message.get("fields", {})
    if "query" in fields:
        return message | {"fields": fields | {"query": _category(fields["query"])}}
    if message["type"] != "item":
        return message
    category, number = _category(fields["category"]), int(message["item_id"].removeprefix("i"))
    size, series = divmod(number // len(CATEGORIES), len(SERIES))
    title = f"{SERIES[series]} {category} {SIZES[size]}"
    return message | {"fields": fields | {"category": category, "title": title}}


def _category(numbered: str) -> str:
    return CATEGORIES[int(numbered.removeprefix("category-"))]
