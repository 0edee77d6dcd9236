"""What a request asks for, once its surface's defaults and the settings have filled the gaps."""

from collections.abc import Sequence
from typing import NamedTuple

from slatewise.api import InvalidRequest, RankRequest
from slatewise.names import normal_name
from slatewise.objective import known, weights
from slatewise.settings import Settings, SurfaceDefaults

_NO_DEFAULTS = SurfaceDefaults()


class Options(NamedTuple):
    weights: dict[str, float]
    ordered: bool
    explore: float | None


def resolve(request: RankRequest, settings: Settings, goals: Sequence[str] | None) -> Options:
    """`goals` are the model's. With no model, every objective means clicks."""
    surface = (settings.surfaces or {}).get(normal_name(request.surface or ""), _NO_DEFAULTS)
    wanted = weights(request.objective or surface.objective or settings.objective)
    # Only a request is refused for its objective: a setting would fail every request.
    if goals and request.objective and (unknown := wanted.keys() - goals):
        raise InvalidRequest(
            f"objective: the model has not learned {min(unknown)[:100]!r}; it has {', '.join(goals)}"
        )
    ordered = next(one for one in (request.ordered, surface.ordered, True) if one is not None)
    shares = request.explore, surface.explore, settings.explore_share
    return Options(
        known(wanted, goals or ()), ordered, next((one for one in shares if one is not None), None)
    )
