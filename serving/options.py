"""What a request asks for, once its surface's defaults and the settings have filled the gaps."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict, replace

from slatewise.api import InvalidRequest, RankRequest
from slatewise.names import normal_name
from slatewise.objective import known, weights
from slatewise.settings import Settings


class Options(NamedTuple):
    keys: RankRequest  # with the surface's defaults
    weights: dict[str, float]
    ordered: bool
    explore: float | None


def with_defaults(request: RankRequest, settings: Settings) -> RankRequest:
    """A key that the request gives replaces the surface's whole."""
    defaults = settings.surfaces and settings.surfaces.get(normal_name(request.surface or ""))
    if not defaults:
        return request
    return replace(
        request, **{key: one for key, one in asdict(defaults).items() if getattr(request, key) is None}
    )


def resolve(request: RankRequest, settings: Settings, goals: Sequence[str] | None) -> Options:
    """`goals` are the model's. With no model, every objective means clicks."""
    keys = with_defaults(request, settings)
    wanted = weights(keys.objective or settings.objective)
    # Only a request is refused for its objective: a setting would fail every request.
    if goals and request.objective and (unknown := wanted.keys() - goals):
        raise InvalidRequest(
            f"objective: the model has not learned {min(unknown)[:100]!r}; it has {', '.join(goals)}"
        )
    explore = settings.explore_share if keys.explore is None else keys.explore
    return Options(keys, known(wanted, goals or ()), keys.ordered is not False, explore)
