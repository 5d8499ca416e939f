"""Starts a learner from the weights of an earlier run or policy."""

import math
import os
from typing import Any

import torch
from torch import Tensor

from rlcore.base import fingerprints
from rlcore.checkpoints import policies, serialization
from rlcore.learners import Learner
from rlcore.learners.adam import Adam
from rlcore.learners.imitation import action_scale
from rlcore.learners.scales import ReturnScale, RewardScale
from rlcore.learners.targets import source_of, targets_in
from rlcore.nets.encoders import EncoderFactory
from rlcore.policies import DeterministicPolicy, NetworkPolicy, SquashedGaussianPolicy
from rlcore.training.run import Run

# A difference in these shows in a layer's shape.
_SIZES = (
    *("hidden", "layer_norm", "normalize_obs", "categories", "critic_only", "memory"),
    *("memory_size", "dueling", "atoms", "latent_size"),
)
# With a difference in these the same weights would fit, and compute something else.
_MEANINGS = ("activation", "pixel_scale", "channels", "v_min", "v_max", "tanh_mean", "plain_spaces")
_OF_CRITICS = ("critic_hidden", "critic", "normalize_reward", "initial_temperature")
_ACTION_SCALE = "network.action_scale."
_COUNTLESS = 1e30
# Of the noise that SAC adds to a policy which had none, before tanh.
_FIRST_DEVIATION = 0.3
# Critics that are already trained need less data before their first update.
_SHORTER_WARM_UP = 4


class WarmStart:
    """What `train`'s `init` holds: a policy and, from a run of the same learner, its critics."""

    def __init__(self, init: Any, kind: type[Learner], net: EncoderFactory | None) -> None:
        self._rest: dict[str, Any] = {}
        if isinstance(init, NetworkPolicy):
            self._policy = init
        elif isinstance(init, Run):
            self._policy = init.policy
            self._rest = dict(init.learner.state_dict()) if type(init.learner) is kind else {}
        elif isinstance(init, str | os.PathLike):
            saved = serialization.read(policies.file_of(init), "policy")
            same = saved["learner"] == policies.learner_name(kind)
            self._policy = policies.load(init, net=net, learner=kind if same else None)
            self._rest = policies.last_learner_state(init) if same else {}
        else:
            raise TypeError(f"init is {init!r}, expected a run, its folder or a policy")
        if not isinstance(self._policy, NetworkPolicy):
            raise ValueError("init has several policies; pass one of them, as policy[name]")
        self._squashes = self._policy.settings.get("tanh_mean") or isinstance(
            self._policy, DeterministicPolicy | SquashedGaussianPolicy
        )
        self._theirs = self._policy.settings | {"tanh_mean": bool(self._squashes)}

    def settings(self, kind: type[Learner], given: dict[str, Any]) -> dict[str, Any]:
        """Defaults under which the policy fits, and acts as it did from the first step.

        `given` has the settings of the preset and the user.
        """
        names = (*_SIZES, *_MEANINGS, *(_OF_CRITICS if self._rest else ()))
        found = {name: self._theirs[name] for name in names if name in self._theirs}
        least = given.get("epsilon_end", getattr(kind.Config, "epsilon_end", None))
        found |= {"random_warm_up": False, "epsilon_start": least}
        if self._rest and hasattr(kind.Config, "warm_up"):
            found["warm_up"] = given.get("warm_up", kind.Config.warm_up) // _SHORTER_WARM_UP
        if "initial_std" not in self._theirs:
            found["initial_std"] = _FIRST_DEVIATION
        return {name: value for name, value in found.items() if hasattr(kind.Config, name)}

    def apply(self, learner: Learner) -> str:
        """Give the learner those weights and normalisers, and return a hash of the policy's."""
        if not isinstance(learner, Learner):
            raise ValueError("init is one policy, but these agents have several")
        own = learner.policy.state_dict()
        weights = self._adapted(_tensors(self._policy.state_dict()), learner.policy)
        _require_same_shapes(weights, _tensors(own))
        for name in _MEANINGS:
            ours, theirs = getattr(learner.config, name, None), self._theirs.get(name)
            if None not in (ours, theirs) and ours != theirs:
                raise ValueError(f"{name} is {ours!r}, but init was trained with {theirs!r}")
        learner.policy.load_state_dict(own | weights)
        self._carry_critics(learner)
        for target in targets_in(learner):
            if (source := source_of(target)) is not None:
                target.load_state_dict(source.state_dict())
        return fingerprints.digest(weights)

    def _adapted(self, weights: dict[str, Tensor], policy: NetworkPolicy) -> dict[str, Tensor]:
        """Learners differ in where they keep the deviation of a Box's actions, if anywhere."""
        own, size = _tensors(policy.state_dict()), policy.codec.continuous
        last = [name for name in weights if name.startswith("network.head.layers.")][-2:]
        # How much noise is held starts afresh, like the rest of exploration.
        weights = {name: x for name, x in weights.items() if not name.startswith("held.")}
        weights |= {name: x for name, x in own.items() if name.startswith("held.")}
        if (action_scale(policy) is None) != (action_scale(self._policy) is None):
            self._adapt_action_scale(weights, own, *last)
        if "log_std" in own and (self._squashes or "log_std" in weights):
            learned = weights.get("log_std") if "initial_std" in self._theirs else None
            weights["log_std"] = own["log_std"] if learned is None else learned
        elif self._squashes:
            weights.pop("log_std", None)
        had, has = (isinstance(each, SquashedGaussianPolicy) for each in (self._policy, policy))
        if self._squashes and had != has:
            for name, fill in zip(last, (0.0, math.log(_FIRST_DEVIATION)), strict=False):
                means = weights[name][:size] if had else weights[name]
                weights[name] = means if had else torch.cat([means, torch.full_like(means, fill)])
        return weights

    def _adapt_action_scale(
        self, weights: dict[str, Tensor], own: dict[str, Tensor], matrix: str, bias: str
    ) -> None:
        """Fold the earlier policy's into its last layer, or keep the new one's from ever moving."""
        if (scale := action_scale(self._policy)) is None:
            weights |= {name: x for name, x in own.items() if name.startswith(_ACTION_SCALE)}
            weights[f"{_ACTION_SCALE}count"] = torch.tensor(_COUNTLESS, dtype=torch.float64)
            weights[f"{_ACTION_SCALE}variance"] = torch.ones_like(own[f"{_ACTION_SCALE}variance"])
            return
        gain, offset = scale.gain_and_offset(len(weights[bias]))
        weights[matrix], weights[bias] = (
            weights[matrix] * gain[:, None],
            weights[bias] * gain + offset,
        )
        for name in [name for name in weights if name.startswith(_ACTION_SCALE)]:
            del weights[name]

    def _carry_critics(self, learner: Learner) -> None:
        """Each other part that still fits. Optimisers start afresh, with this run's rates."""
        earlier, fitting, all_fit = _tensors(self._rest), [], True
        for name, part in learner.named_children():
            own = _tensors(part.state_dict())
            theirs = {key: earlier[at] for key in own if (at := f"{name}.{key}") in earlier}
            if name != "policy" and not isinstance(part, Adam):
                fits = _shapes(theirs) == _shapes(own)
                fitting += [(part, theirs)] * fits
                all_fit &= fits
        for part, theirs in fitting:
            # New critics have no use for the units of the old, and the rewards may have changed.
            if all_fit or not isinstance(part, RewardScale | ReturnScale):
                part.load_state_dict(theirs, strict=False)
        # Another first temperature is the user's own choice, and may be in other units.
        first = getattr(learner.config, "initial_temperature", None)
        if first != self._theirs.get("initial_temperature"):
            earlier.pop("log_temperature", None)
        for name, parameter in learner.named_parameters(recurse=False):
            if name in earlier and earlier[name].shape == parameter.shape:
                parameter.detach().copy_(earlier[name])


def _tensors(state: dict[str, Any]) -> dict[str, Tensor]:
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}


def _shapes(tensors: dict[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def _require_same_shapes(earlier: dict[str, Tensor], own: dict[str, Tensor]) -> None:
    theirs, ours = _shapes(earlier), _shapes(own)
    # Layers first, since a normaliser's statistics differ whenever the first layer does.
    for name in sorted(ours | theirs, key=lambda name: not name.startswith("network.")):
        if theirs.get(name) != ours.get(name):
            raise ValueError(
                f"init has {theirs.get(name, 'nothing')} for {name}, but this policy has "
                f"{ours.get(name, 'nothing')}; pass the learner and the sizes that it was trained "
                "with, and an env with the same spaces"
            )
