"""The items' rows that Feast materialized, as serving follows them in the online store."""

import logging
import math

import polars as pl

from feature_repo.items.versions import Versions
from feature_repo.offline.queries import collect
from feature_repo.offline.sources import Sources
from feature_repo.online import StoreUnavailable, open_online
from feature_repo.views.items import VIEWS
from slatewise.settings import Settings

VIEW = "item_attributes"
_VERSION = ["item_id", "valid_from"]


class ItemRows:
    """The tables stand in for the rows that Feast has yet to write, or that the store has lost."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._online, self.cursor = settings, open_online(settings), 0
        self.frame = VIEWS[VIEW].schema.to_frame()

    def refresh(self) -> pl.DataFrame:
        """Returns the rows that are new."""
        try:
            rows, self.cursor = self._online.changes(VIEW, VIEWS[VIEW].schema, self.cursor)
        except StoreUnavailable as error:
            logging.getLogger(__name__).debug("reading items from the tables: %s", error)
            return self.frame.clear()
        if rows.height:
            rows = rows.unique("item_id", keep="last")
            kept, rows = self.frame.join(rows, "item_id", "anti"), rows.drop_nulls()
            self.frame = pl.concat([kept, rows])
        return rows

    def overlay(self, versions: pl.DataFrame) -> pl.DataFrame:
        """Whole items' versions from the tables, in which the newest have the fields that Feast wrote."""
        written = self.frame.join(versions.unique("item_id", keep="last"), _VERSION, "semi")
        return versions.update(written.select(*_VERSION, "fields"), _VERSION)

    def at(self, now: int) -> tuple[pl.DataFrame, float]:
        """Each item's record at the present time, by id, and when the first that is dated ahead begins."""
        settings, table = self._settings, Sources(self._settings).scan("items")
        newest = collect(settings, table.select(_VERSION))
        ahead = newest.filter(pl.col("valid_from") > now)
        begun = newest.filter(pl.col("valid_from") <= now)
        found = [self.frame.join(begun, _VERSION, "semi")]
        if (missing := begun.join(self.frame, _VERSION, "anti")).height:
            wanted = pl.col("item_id").is_in(missing["item_id"].implode())
            found.append(collect(settings, table.filter(wanted).select(self.frame.columns)))
        expires = math.inf
        if ahead.height:
            versions = Versions(settings)
            found.append(versions.at(now, ahead["item_id"]).select(self.frame.columns))
            expires = versions.next_change(now)
        return pl.concat(found).sort("item_id"), expires
