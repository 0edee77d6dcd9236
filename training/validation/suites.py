"""Our own expectations, by table. Each run stores them as JSON, beside the team's."""

from typing import Any

import great_expectations as gx
from great_expectations.expectations.row_conditions import Column

from training.validation import measures
from training.validation.profile import FEW_CLICKS

gxe: Any = gx.expectations  # it does not declare what it exports


def our_suites() -> dict[str, Any]:
    rate = measures.CLICK_RATE_FACTOR
    expectations = {
        "days": [
            _some("lists", "The window has lists"),
            _some("clicks", "The window has clicks that join a list"),
            _some("not_clicked", "The window has displayed items that were not clicked"),
            gxe.ExpectColumnValuesToBeBetween(
                column="unjoined_share",
                max_value=measures.UNJOINED_SHARE,
                row_condition=Column("unjoined") > FEW_CLICKS,
                description="Most of a day's clicks join a list",
            ),
            _usual("clicks", "A day's click rate is near the usual", 1 / rate, rate),
            _usual("lists", "A day's volume has not collapsed", 1 / measures.VOLUME_FACTOR),
        ],
        "fields": [
            _usual("filled", "A common field has not gone empty", 1 / measures.FILLED_FACTOR),
            _usual("typed", "A common field has kept its type", 1 / measures.TYPE_FACTOR),
        ],
        "impressions": [
            gxe.ExpectColumnValuesToNotBeNull(column="user_id", description="Every list has a user"),
            gxe.ExpectColumnMaxToBeBetween(
                column="length",
                min_value=2,
                description="Lists hold more than one item, so that clicks have a context",
                severity="warning",
            ),
            gxe.ExpectColumnUniqueValueCountToBeBetween(
                column="user_id",
                min_value=2,
                description="Lists do not all go under one user id, whose counts would be capped",
                severity="warning",
            ),
        ],
        "interactions": [
            gxe.ExpectColumnValuesToNotBeNull(column="item_id", description="Every interaction has an item"),
            gxe.ExpectColumnSumToBeBetween(
                column="revenue", min_value=0, description="Refunds do not exceed revenue", severity="warning"
            ),
        ],
        "items": [
            gxe.ExpectColumnValuesToBeUnique(
                column="item_id", description="Each item has one current record"
            ),
            gxe.ExpectColumnDistinctValuesToContainSet(
                column="available", value_set=[True], description="Some item is available", severity="warning"
            ),
        ],
    }
    return {table: gx.ExpectationSuite("slatewise", own) for table, own in expectations.items()}


def _some(column: str, description: str) -> Any:
    return gxe.ExpectColumnSumToBeBetween(column=column, min_value=1, description=description)


def _usual(count: str, description: str, least: float, most: float | None = None) -> Any:
    """A count must be off by a factor, and also by more than chance."""
    return gxe.ExpectColumnValuesToBeBetween(
        column=f"{count}_ratio",
        min_value=least,
        max_value=most,
        row_condition=Column(f"{count}_sigmas") > measures.SIGMAS,
        description=description,
    )
