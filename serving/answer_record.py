"""The record of an answer, completed with what was returned and kept within the size of an event."""

import msgspec
from msgspec.structs import replace

from serving.exploration import FIRST_SLOTS, Selection
from slatewise.events import Answer, Fields
from slatewise.messages import MAX_EVENT_BYTES


def completed(answer: Answer, selection: Selection) -> Answer:
    """Candidates are compared by their numbers, so those of items that nobody will see can do alone."""
    answer = replace(
        answer,
        top=selection.ids[:FIRST_SLOTS],
        swap_chance=selection.swap_chance,
        swapped=selection.swapped,
        explored=selection.explored,
        pinned=selection.pinned,
        boosted=selection.boosted,
    )
    for kept in selection.ids, answer.top:
        if not answer.candidate_fields or len(msgspec.json.encode(answer)) <= MAX_EVENT_BYTES:
            break
        whole, pairs = set(kept), zip(answer.candidates, answer.candidate_fields, strict=True)
        answer = replace(
            answer, candidate_fields=[own if item in whole else _numbers(own) for item, own in pairs]
        )
    return answer


def _numbers(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if not isinstance(value, str | list)}
