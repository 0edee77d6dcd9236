"""What each expectation found. Results outlive `forget`, so they hold numbers and no value of any row."""

import msgspec
from msgspec import Struct

from slatewise import clock
from slatewise.storage import Storage

FOLDER = "validation/results"
KEPT = 60


class Result(Struct, frozen=True):
    table: str
    suite: str
    expectation: str
    column: str
    description: str
    severity: str
    success: bool
    rows: int
    unexpected_rows: int | None
    observed: float | None

    @property
    def stops(self) -> bool:
        return not self.success and self.severity == "critical"

    @property
    def title(self) -> str:
        return self.description or f"{self.expectation}({self.column})"

    @property
    def found(self) -> str:
        if self.unexpected_rows is not None:
            return f"{self.unexpected_rows:,} of {self.rows:,} rows unexpected"
        return f"{self.rows:,} rows" if self.observed is None else f"{self.observed:,.6g}"

    def __str__(self) -> str:
        return f"{self.table}/{self.suite}: not met: {self.title} ({self.found})"


def keep(storage: Storage, content: object) -> str:
    """Store a run's results, and drop the oldest. Returns their path."""
    path = f"{FOLDER}/{clock.to_datetime(clock.now()):%Y-%m-%dT%H%M%S.%f}.json"
    storage.put(path, msgspec.json.format(msgspec.json.encode(content)))
    storage.delete(*(entry.path for entry in storage.list(FOLDER)[:-KEPT]))
    return path
