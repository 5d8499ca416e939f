"""The parts of an observation that only a critic reads."""

from gymnasium import spaces

from rlcore.base import checks
from rlcore.data import masks
from rlcore.data.spec import Space, Spec


def split(space: Space, critic_only: tuple[str, ...]) -> tuple[Space, Space | None]:
    """The space that a policy reads, and that of the other keys if there are any."""
    if not critic_only:
        return space, None
    if not isinstance(space, spaces.Dict):
        raise ValueError(f"critic_only names keys of a Dict, but the observations are a {space}")
    for key in critic_only:
        checks.one_of("key in critic_only", key, space.keys())
    if masks.KEY in critic_only or set(critic_only) == set(space.keys()):
        raise ValueError(f"critic_only is {critic_only}, but the policy needs some of that to act")
    # As pairs, since Gymnasium sorts the keys of a dict.
    seen, hidden = (
        spaces.Dict([(key, part) for key, part in space.items() if (key in critic_only) == wanted])
        for wanted in (False, True)
    )
    return seen, hidden


def require_fit(spec: Spec, critic_only: tuple[str, ...], other: Spec, whose: str) -> None:
    """Raise ValueError unless a policy can act in `other`, which may lack the critic's keys."""
    seen, given = split(spec.observation_space, critic_only)[0], other.observation_space
    lacks_them = isinstance(given, spaces.Dict) and given.keys().isdisjoint(critic_only)
    (Spec(seen, spec.action_space) if lacks_them else spec).require_same_spaces(other, whose)
