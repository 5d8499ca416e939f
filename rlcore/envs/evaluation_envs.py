"""The envs on which a run is evaluated."""

from typing import Self

from rlcore.base import fingerprints
from rlcore.envs.pool import Pool

MANY_ENVS, FEW_ENVS = 100, 10


class EvaluationEnvs:
    """A pool as it is given, or with `like`, more of another pool's envs in the same mix."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.unit = 1
        """The first this many envs hold each kind in its share, as does each next as many."""
        self.conditions = ""
        """Changes whenever the envs do."""
        self._followed, self._seed, self._revision = pool, 0, -1

    @classmethod
    def like(cls, envs: Pool, seed: int) -> Self | None:
        """More of `envs`, for the caller to close, or None if it was given ready-made envs."""
        if envs.config.is_ready_made:
            return None
        config, _ = envs.config.in_miniature(_size(envs))
        more = cls(Pool(config, seed))
        more._followed, more._seed = envs, seed
        return more

    def refresh(self) -> None:
        """Catch up with attributes that have been set since the last call."""
        followed = self._followed
        if followed.revision == self._revision:
            return
        if followed is self.pool:
            self.unit = 1 if followed.config.in_miniature(1)[1] == 1 else followed.num_envs
        else:
            size = _size(followed)
            (wanted, self.unit), present = followed.config.in_miniature(size), self.pool.config
            same_envs = list(map(id, wanted.factories)) == list(map(id, present.factories))
            if same_envs and present.attributes.keys() <= wanted.attributes.keys():
                self.pool.set_attributes(wanted.attributes)
            else:
                self.pool.close()
                self.pool = Pool(wanted, self._seed)
        self.conditions = fingerprints.digest(self.pool.attributes)
        self._revision = followed.revision

    def close(self) -> None:
        if self._followed is not self.pool:
            self.pool.close()


def _size(like: Pool) -> int:
    return MANY_ENVS if like.is_cheap else FEW_ENVS
