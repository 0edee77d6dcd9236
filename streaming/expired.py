"""Messages that Kafka's retention deleted before any worker had read them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import quote

from slatewise import clock
from slatewise.settings import Settings
from slatewise.storage import REQUEST_SECONDS, Storage

ALERT_FOR = clock.DAY

Partition = tuple[str, int]


class Gap(NamedTuple):
    """Deleted offsets. `start` is None if the broker knows no position of the group."""

    partition: Partition
    start: int | None
    end: int


class Expired:
    """An empty file for each gap, whose name tells all, so that one listing counts them.

    Kafka forgets the position of a group that stays away, by default after the same week as it keeps
    messages. So the workers also save their positions here.
    """

    def __init__(self, settings: Settings, seconds: int = REQUEST_SECONDS) -> None:
        self._storage, self._saved = Storage(settings, seconds), dict[Partition, int]()
        self._gaps, self._positions = (
            "tables/_expired",
            f"tables/_positions/{quote(settings.kafka_group, '')}",
        )

    def record(self, gaps: Iterable[Gap]) -> None:
        """Safe to repeat. A group's first start has missed nothing."""
        for (topic, number), start, end in gaps:
            if start is None:
                start = int(self._storage.get(f"{self._positions}-{topic}-{number}") or end)
            if start < end:
                self._storage.put(f"{self._gaps}/{topic}-{number}_{start}_{end}_{clock.now()}", b"")

    def save_positions(self, positions: Mapping[Partition, int]) -> None:
        for (topic, number), offset in positions.items() - self._saved.items():
            self._storage.put(f"{self._positions}-{topic}-{number}", b"%d" % offset)
            self._saved[topic, number] = offset

    def count(self) -> tuple[int, int]:
        """How many were ever lost, and how many of those were noticed in the last `ALERT_FOR`."""
        gaps: dict[tuple[str, str], tuple[int, int]] = {}
        for entry in self._storage.list(self._gaps):
            partition, start, end, noticed = entry.path.rsplit("_", 3)
            gap = int(end) - int(start), int(noticed)
            gaps[partition, start] = max(gap, gaps.get((partition, start), gap))
        since = clock.now() - ALERT_FOR
        return sum(size for size, _ in gaps.values()), sum(size for size, at in gaps.values() if at > since)
