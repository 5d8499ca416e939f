"""Behaviour cloning."""

from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from rlcore.compose import Apply, Loss, Plan, Run, Take, Trainee, Updater
from rlcore.configs import BCConfig
from rlcore.learners import base
from rlcore.learners.composed import Composed
from rlcore.nets.encoders import EncoderFactory
from rlcore.policies import CategoricalPolicy, DeterministicPolicy


class BC(Composed):
    """Imitates a dataset: by cross-entropy for Discrete actions, and squared error in a Box."""

    Config = BCConfig
    needs = ("obs", "action")
    config: BCConfig
    policy: CategoricalPolicy | DeterministicPolicy

    def compose(self, net: EncoderFactory | None, seed: int | None) -> Plan:
        discrete = isinstance(self.spec.action_space, spaces.Discrete)
        size = base.action_count(self) if discrete else base.action_size(self, "a Discrete or ")
        self.policy = (CategoricalPolicy if discrete else DeterministicPolicy)(
            self.spec, self.network(size, net), normalize=self.config.normalize_obs, seed=seed
        )
        chain = (
            Take("obs", "action")
            + Run("policy.inputs", "obs", to="inputs")
            + Run("policy.network", "inputs", to="output")
            + Apply(self._error, "output", "action", to="loss")
        )
        return Plan([Trainee(chain, Loss("loss"), Updater("policy"))])

    def _error(self, output: Tensor, action: Tensor) -> Tensor:
        if isinstance(self.policy, CategoricalPolicy):
            return functional.cross_entropy(output, action.long() - self.policy.start)
        return (output.tanh() - self.policy.unit_action(action)).square()
