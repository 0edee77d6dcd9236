"""Source: the candidates of a request, as its caller gave them or from the catalogue."""

from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from serving.catalog import Catalog
from serving.filter import Mask
from slatewise.api import Candidate, InvalidRequest, RankRequest, request_ids
from slatewise.events import Fields
from slatewise.features.schema import Ints
from slatewise.names import normal_fields

SAMPLE = 100
LEAST_SHOWN = 1000  # a share of the slots is drawn from this many of the qualifying items


class Candidates(NamedTuple):
    ids: list[str]
    fields: list[Fields] | None = None
    bids: NDArray[np.float64] | None = None


def given(request: RankRequest, catalog: Catalog) -> Candidates:
    """The request's items that qualify. Of a repeated one, the first mention counts."""
    items = request.items or []
    detailed = [item for item in items if type(item) is Candidate]
    bidders = sum(item.bid is not None for item in detailed)
    if 0 < bidders < len(items):
        raise InvalidRequest("items.bid: give every item a bid, or none")
    ids = request_ids([item.item_id if isinstance(item, Candidate) else item for item in items], "items")
    first = dict(zip(reversed(ids), reversed(items), strict=True)) if detailed else {}
    excluded = set(request_ids(request.exclude or [], "exclude"))
    ids = [item_id for item_id in dict.fromkeys(ids) if item_id not in excluded]
    allowed = catalog.qualifying(request.filter) if request.filter else catalog.available
    ids = list(compress(ids, allowed[catalog.rows(ids)].tolist()))
    if not detailed:
        return Candidates(ids)
    kept = [item if isinstance(item, Candidate) else Candidate(item) for item in map(first.__getitem__, ids)]
    bids = np.array([item.bid for item in kept], np.float64) if bidders else None
    fields = [normal_fields(item.fields) for item in kept]
    return Candidates(ids, fields if any(fields) else None, bids)


def qualifying(request: RankRequest, catalog: Catalog) -> Mask:
    """The rows of the catalogue that a request without items may be given."""
    allowed = catalog.qualifying(request.filter)
    allowed[catalog.rows(request_ids(request.exclude or [], "exclude"))] = False
    return allowed[:-1] & catalog.recommendable


def sample(catalog: Catalog, allowed: Mask) -> list[str]:
    """What a retrieved item is compared with: the same whichever items reach the shortlist."""
    rows = np.flatnonzero(allowed)
    return catalog.names(rows[np.linspace(0, len(rows) - 1, min(len(rows), SAMPLE)).round().astype(int)])


def least_shown(catalog: Catalog, allowed: Mask, slots: int, random: np.random.Generator) -> Ints:
    """Some allowed rows that were little shown, from which to fill a share of the slots."""
    rare = catalog.least_shown[allowed[catalog.least_shown]][: max(LEAST_SHOWN, slots)]
    return random.permutation(rare)[: 4 * slots]
