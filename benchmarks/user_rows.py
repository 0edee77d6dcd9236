"""The size of a full user's row, and the time to encode and decode it, beside JSON of the same state.

python -m benchmarks.user_rows
"""

import random
import timeit
from collections.abc import Callable

import msgspec

from feature_repo.online import UserRow
from feature_repo.online.encoding import decode, encode
from slatewise.clock import HOUR, SECOND, parse_time
from slatewise.events import Action, Click, Impression, UserEvent
from slatewise.state import MAX_ACTIONS, MAX_CLICKS, UserState


def full_state() -> UserState:
    """Lists of 20 items out of 100,000, each with a click, and all the actions that a state keeps."""
    chance, start, state = random.Random(0), parse_time("2026-06-01"), UserState()
    events: list[UserEvent] = []
    for number in range(MAX_CLICKS):
        key, at = f"{chance.getrandbits(128):032x}", start + number * 3 * HOUR
        items = [f"i{item}" for item in chance.sample(range(100_000), 20)]
        events.append(Impression("u", key, at, items, list(range(1, 21)), surface="home"))
        events.append(Click("u", key, at + SECOND, chance.choice(items)))
        events += [Action("u", "view", at + n * SECOND, items[n]) for n in range(MAX_ACTIONS // MAX_CLICKS)]
    state.fold(events, HOUR)
    return state


def microseconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=100, repeat=20)) * 1e4


def main() -> None:
    row, from_json = UserRow(full_state()), msgspec.json.Decoder(UserState).decode
    value, text = encode(row), msgspec.json.encode(row.state)
    assert decode(value).state == from_json(text) == row.state
    packed = decode(value, packed=True)
    figures = {
        "JSON": (len(text), lambda: from_json(text), lambda: msgspec.json.encode(row.state)),
        "stored": (len(value), lambda: decode(value), lambda: encode(row)),
        "left packed": (len(value), lambda: decode(value, packed=True), lambda: encode(packed)),
    }
    for name, (size, read, write) in figures.items():
        print(
            f"{name}: {size:,} bytes, decode {microseconds(read):.0f} µs, encode {microseconds(write):.0f} µs"
        )


if __name__ == "__main__":
    main()
