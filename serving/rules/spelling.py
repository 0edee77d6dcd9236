"""A misspelt name in a rule would get a plausible answer to another question, so it is refused."""

import logging
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from functools import lru_cache

from serving.catalog import Catalog
from serving.rules.hide import SHOWN
from slatewise.api import Candidate, InvalidRequest, Range, RankRequest
from slatewise.events import CLICK
from slatewise.names import normal_name

ALIKE_ACTIONS, ALIKE_FIELDS = 0.85, 0.8  # two names, when one is taken for a misspelling of the other
DISPLAYS = "impression", "impressions", "display", "displayed"


def check(request: RankRequest, keys: RankRequest, catalog: Catalog, own_actions: Collection[str]) -> None:
    """`keys` also has the surface's defaults. Refusing one of those would fail every request of the surface.

    So they only get a warning, unless the answer would be empty anyway.
    """
    for key, problem, empties in *_fields(keys, catalog), *_actions(keys, {*catalog.actions, *own_actions}):
        if getattr(request, key) is not None:
            raise InvalidRequest(f"{key}: {problem}")
        problem = f"{key}, as set for the surface {normal_name(keys.surface or '')!r}: {problem}"
        if empties:
            raise InvalidRequest(problem)
        _warn_once(problem)


def _fields(keys: RankRequest, catalog: Catalog) -> Iterator[tuple[str, str, bool]]:
    named = [("limit_per", name, False) for name in keys.limit_per or ()]
    named += (("boost", name, False) for boost in keys.boost or () for name in boost.filter)
    named += (
        ("filter", name, not isinstance(asked, Range) or asked.not_ is None)
        for name, asked in (keys.filter or {}).items()
    )
    if not (unknown := [one for one in named if normal_name(one[1]) not in catalog.index.names]):
        return
    sent = {name for one in keys.items or () if isinstance(one, Candidate) for name in one.fields or ()}
    known = catalog.index.names | set(map(normal_name, sent))
    # With no records, these candidates may just lack a field that others have.
    cutoff = 0 if catalog.index.names else ALIKE_FIELDS
    for key, name, empties in unknown:
        if normal_name(name) not in known:
            for nearest in get_close_matches(normal_name(name[:100]), known, 1, cutoff):
                yield key, f"no item has the field {name[:100]!r}; the nearest is {nearest!r}", empties


def _actions(keys: RankRequest, done: set[str]) -> Iterator[tuple[str, str, bool]]:
    """A new shop may hide what nobody has done yet, so only a name that is nearly a known one is refused."""
    known = {SHOWN, CLICK, *done}
    for name in map(normal_name, keys.hide or ()):
        if name not in known:
            others = [one for one in known if not (one.endswith(name) or name.endswith(one))]  # un-like
            close = get_close_matches(name[:100], others, 1, ALIKE_ACTIONS)
            for near in [SHOWN] if name in DISPLAYS else close:
                yield "hide", f"nobody has done {name[:100]!r}; did you mean {near!r}?", False


@lru_cache(1000)
def _warn_once(problem: str) -> None:
    logging.getLogger(__name__).warning("%s", problem)
