"""How item and user records add up to attributes: field by field, the newest value wins."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from slatewise.events import Fields, ItemRecord, Record, Value
from slatewise.slate import canonical

Stamp = tuple[int, int, Value]  # timestamp, sequence, value


def apply(stamps: dict[str, Stamp], record: Record) -> bool:
    """Keep the record's values where they are the newest, or as new.

    Returns False if it replaced a value of its own age, which an exact repeat should not have done.
    """
    age, exact = (record.timestamp, record.sequence or 0), True
    for name, value in record.fields.items():
        if (old := stamps.get(name)) is None or old[:2] <= age:
            exact &= old is None or old[:2] < age or canonical(old[2]) == canonical(value)
            stamps[name] = *age, value
    return exact


def without_repeats[R: Record](records: Iterable[R]) -> list[R]:
    """An exact repeat keeps the place of its first arrival."""
    return list({canonical(record): record for record in records}.values())


def attributes(stamps: dict[str, Stamp]) -> Fields:
    return {name: stamp[2] for name, stamp in sorted(stamps.items()) if stamp[2] is not None}


def in_effect_order[R: Record](records: Iterable[R]) -> list[R]:
    """One id's records, given in order of arrival, oldest first.

    The first undated one holds from the beginning of time. Which of it and a dated record came first is
    not known. So a field that an older dated record sets, and the availability, change on arrival.
    """
    ordered = sorted(without_repeats(records), key=lambda record: (record.timestamp, record.sequence or 0))
    at = next((at for at, record in enumerate(ordered) if record.sequence is not None), None)
    if at is None:
        return ordered
    if at == 0:
        return [replace(ordered[0], timestamp=0), *ordered[1:]]
    dated = {name for record in ordered[:at] for name in record.fields}
    fields = {name: value for name, value in ordered[at].fields.items() if name not in dated}
    unsaid = {"available": None} if isinstance(ordered[at], ItemRecord) else {}
    return [replace(ordered[at], timestamp=0, fields=fields, **unsaid), *ordered] if fields else ordered


def item_versions(records: Iterable[ItemRecord]) -> Iterator[tuple[int, bool, Fields]]:
    """One item's history: each time its state changed, whether it was then available, and its fields."""
    stamps: dict[str, Stamp] = {}
    available, states = True, {}
    for record in in_effect_order(records):
        apply(stamps, record)
        available = available if record.available is None else record.available
        states[record.timestamp] = available, attributes(stamps)
    previous = None
    for timestamp, state in states.items():
        if state != previous:
            yield timestamp, *state
        previous = state
