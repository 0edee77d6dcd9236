"""The size of a full user's row, and the time to encode and decode it, beside JSON of the same state.

python -m benchmarks.user_rows
"""

import random
import timeit
from collections.abc import Callable
from functools import partial

import msgspec

from feature_repo.online import UserRow
from feature_repo.online.encoding import decode, decode_head, encode
from feature_repo.online.seal import MAX_HEAD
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
    (head, body), text = encode(row), msgspec.json.encode(row.state)
    assert body
    read, size = partial(decode, head, body, HOUR), len(head + body)
    assert read().state == from_json(text) == row.state
    packed, recent = read(packed=True), decode_head(head)
    for number in range(MAX_HEAD // 4):
        key, at = f"{number:032x}", row.state.lists[-1].timestamp + (1 + number) * HOUR
        items = row.state.lists[number].items
        recent.state.fold(
            [Impression("u", key, at, items, list(range(1, 21))), Click("u", key, at, items[0])], HOUR
        )
    half_full, _ = encode(recent)
    recent = decode_head(half_full)
    figures: dict[str, tuple[int, Callable[[], object], Callable[[], object]]] = {
        "JSON": (len(text), lambda: from_json(text), lambda: msgspec.json.encode(row.state)),
        "unpacked": (size, read, lambda: encode(row)),
        "left packed": (size, lambda: read(packed=True), lambda: encode(packed)),
        "a half-full head": (len(half_full), lambda: decode_head(half_full), lambda: encode(recent)),
    }
    for name, (length, *steps) in figures.items():
        decoding, encoding = map(microseconds, steps)
        print(f"{name}: {length:,} bytes, decode {decoding:.0f} µs, encode {encoding:.0f} µs")


if __name__ == "__main__":
    main()
