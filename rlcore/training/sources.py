"""Opens what a run learns from and is evaluated on."""

import contextlib
import functools
import os
from typing import Any

from rlcore import datasets
from rlcore.base import seeding
from rlcore.compute import ranks
from rlcore.configs import Config
from rlcore.data import as_json
from rlcore.data.privileged import require_fit
from rlcore.datasets.fitting import fitted_to
from rlcore.envs import Pool
from rlcore.envs.evaluation_envs import FEW_ENVS, EvaluationEnvs
from rlcore.envs.record import EnvRecord
from rlcore.envs.resolving import ResolvedEnv, resolve_env
from rlcore.learners import Learner
from rlcore.replay import ReplayBuffer
from rlcore.training import data_stages, pools
from rlcore.training.record import RunRecord


class Sources:
    """A run's envs, dataset and evaluation envs. Those that it opens are closed with `stack`."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        env: Any,
        eval_env: Any,
        kind: type[Learner],
        config: Config,
        options: dict[str, Any],
        saved: RunRecord | None,
        seed: int,
        find_masks: bool,
    ) -> None:
        self._open = functools.partial(
            # Every rank runs the same program, and so will have seeded a pool alike.
            pools.open_pool,
            stack,
            reseed=ranks.rank() > 0,
            find_masks=find_masks,
            check_actions=lambda space: kind.check_action_space(space, config),
        )
        self._stack, self._data = stack, env if pools.is_dataset(env) else None
        self.envs: Pool | None = None
        """The envs that collect, unless the run is on a dataset."""
        self.evaluation: EvaluationEnvs | None = None
        """The envs to evaluate on. None with no `eval_env` and no way to make more of `env`."""
        self.pools: dict[str, Pool] = {}
        """The pools that the run's record describes, by the name of its field."""
        pools.refuse_shared(env, eval_env)
        if self._data is None:
            described = saved.env if saved else None
            self.envs = self.pools["env"] = self._open(
                env, config.num_envs, options, described, seed
            )
            if getattr(eval_env, "sources", None) != getattr(env, "sources", ()):
                options = {name: value for name, value in options.items() if name != "env_kwargs"}
            if not isinstance(eval_env, ResolvedEnv) or eval_env.size:
                options = {}
        field, seed = "eval_env" if self.envs else "env", seeding.derive(seed, "evaluation")
        self._open_evaluation(field, eval_env, options, getattr(saved, field, None), seed)
        self.spec = self._spec(getattr(config, "critic_only", ()))
        if saved:
            as_json.to_spec(saved.spec).require_same_spaces(self.spec, "env")

    def to_learn_from(self, learner: Learner) -> Pool | ReplayBuffer:
        """The envs, or the dataset in the spaces of `spec`. A file is read as the learner needs."""
        if self.envs is not None:
            return self.envs
        if isinstance(self._data, os.PathLike):
            settings = data_stages.dataset_settings(learner, self.pools["env"])
            return datasets.from_file(self._data, self.spec, **settings)
        assert isinstance(self._data, ReplayBuffer)
        return self._data

    def _open_evaluation(
        self, field: str, env: Any, options: dict[str, Any], saved: EnvRecord | None, seed: int
    ) -> None:
        if env is None and saved and saved.registered_id:
            env = resolve_env(saved.registered_id)
        if env is not None:
            count = (saved and saved.num_envs) or FEW_ENVS
            pool = self._open(env, count, options, saved, seed)
            pools.refuse_shared(self.envs, pool)
            self.pools[field], self.evaluation = pool, EvaluationEnvs(pool)
        elif self.envs is None:
            for name in options:
                raise ValueError(f"{name} is given, but a dataset with no eval_env has no env")
        elif more := EvaluationEnvs.like(self.envs, seed):
            self.evaluation = self._stack.enter_context(contextlib.closing(more))

    def _spec(self, critic_only: tuple[str, ...]) -> Any:
        evaluated = self.evaluation and self.evaluation.pool.spec
        if self.envs is not None:
            critic_only = () if self.envs.agents else critic_only
            require_fit(self.envs.spec, critic_only, evaluated or self.envs.spec, "eval_env")
            return self.envs.spec
        if isinstance(self._data, ReplayBuffer):
            self._data = fitted_to(self._data, evaluated or self._data.spec, "eval_env")
            return self._data.spec
        if evaluated is None:
            raise ValueError(
                f"env is the dataset {self._data}, which is read with the spaces of eval_env; "
                "pass one, or load the file with rlcore.datasets.from_file"
            )
        return evaluated
