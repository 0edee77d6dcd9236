"""Where the Delta tables are. `status` imports this, and has no time for Polars and their schemas."""

from slatewise.settings import Settings
from slatewise.storage import Storage

NAMES = (
    "impressions",
    "interactions",
    "decisions",
    "records",
    "aliases",
    "minute_counts",
    "day_counts",
    "traffic",
    "capped_users",
    "item_versions",
    "items",
)


def table_uris(settings: Settings) -> dict[str, str]:
    return {name: Storage(settings).uri(f"tables/{name}") for name in NAMES}
