"""What reached the ranker before a list was displayed: the candidates, and the rank of each."""

from typing import NamedTuple

from slatewise.events import Fields
from slatewise.slate import Slate


class Incoming(NamedTuple):
    """A rank counts from 1, and 0 is unknown."""

    ranks: list[int]  # of the displayed items
    candidates: list[str]
    candidate_ranks: list[int]
    candidate_fields: list[Fields] | None


def incoming(slate: Slate) -> Incoming:
    """From the server's record of the request if there is one, and else from the list itself."""
    answer, unknown = slate.answer, [0] * len(slate.items)
    if answer is None:
        ranks = slate.positions if slate.ordered else unknown
        if slate.ranks:
            ranks = [own or other for own, other in zip(slate.ranks, ranks, strict=True)]
        return Incoming(ranks, slate.items, ranks, slate.item_fields)
    count = len(answer.candidates)
    if not answer.ordered:
        return Incoming(unknown, answer.candidates, [0] * count, answer.candidate_fields)
    ranks = places = list(range(1, count + 1))
    if slate.items != answer.candidates:
        recorded = dict(zip(answer.candidates, places, strict=True))
        ranks = list(map(recorded.get, slate.items, slate.ranks or unknown, strict=False))
    return Incoming(ranks, answer.candidates, places, answer.candidate_fields)
