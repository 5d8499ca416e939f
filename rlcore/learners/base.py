"""What every learner shares, and the few methods that make one."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from rlcore import compute
from rlcore.base import seeding
from rlcore.compute import ranks
from rlcore.compute.devices import choose_device
from rlcore.compute.randomness import seeded_weights
from rlcore.compute.switch import is_tracing
from rlcore.configs import Config, OfflineConfig, OffPolicyConfig
from rlcore.data import actions, masks, privileged
from rlcore.data.batch import Batch, Sample
from rlcore.data.nest import Nest, map_leaves
from rlcore.data.spec import Space, Spec, leaf_spaces
from rlcore.learners.action_spaces import ANY, ActionSpaces
from rlcore.learners.batch_shapes import check_shapes
from rlcore.learners.optimizers import Optimizers
from rlcore.learners.rebinding import ModuleTracker
from rlcore.learners.scales import RewardScale
from rlcore.learners.targets import targets_in
from rlcore.learners.updating import Trainable, UpdateRunner
from rlcore.learners.updating import Update as Update
from rlcore.nets.encoders import EncoderFactory
from rlcore.nets.images import ImageSettings
from rlcore.nets.networks import Network, NetworkSpec
from rlcore.nets.preprocessor import Preprocessor
from rlcore.policies import NetworkPolicy
from rlcore.replay import Prioritized
from rlcore.replay.options import mask_fields

TRANSITIONS = ("obs", "action", "reward", "next_obs", "discount", "weight")
"""The fields of a sample of replay."""
_NUMBERS = ("reward", "discount", "weight", "terminated", "truncated", "log_prob")


class Learner(Trainable):
    """Trains `policy`. Its state dict holds the networks, the optimisers and the normalisers.

    A subclass writes `build` and `step`, and `prepare` if it makes several passes over a batch.
    """

    Config: ClassVar[type[Config]]
    needs: ClassVar[tuple[str, ...]] = ()
    """The fields without which a batch is refused."""
    action_spaces: ClassVar[ActionSpaces] = ANY
    """The action spaces that it takes."""

    def __init__(
        self,
        spec: Spec,
        config: Any = None,
        *,
        net: EncoderFactory | None = None,
        device: str | torch.device = "cpu",
        seed: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(spec, Spec):
            raise TypeError(f"spec is {spec!r}, expected a Spec such as envs.spec")
        if not isinstance(config, self.Config | None):
            raise TypeError(f"config is {config!r}, expected a {type(self).__name__}.Config")
        self.spec, self.config, self.device = spec, config or self.Config(), choose_device(device)
        self.check_action_space(spec.action_space, self.config)
        self.own_net, self.updater = net is not None, UpdateRunner()
        self.in_minibatches = (
            hasattr(self.config, "epochs") or type(self).prepare is not Learner.prepare
        )
        self.generator = torch.Generator().manual_seed(seeding.derive(seed, "minibatches"))
        critic_only = getattr(self.config, "critic_only", ())
        self._seen, self._privileged = privileged.split(spec.observation_space, critic_only)
        self.privileged_inputs = (
            None
            if self._privileged is None
            else Preprocessor(
                self._privileged, self.config.normalize_obs, self.network_spec(None).images
            )
        )
        self.reward_scale = RewardScale(getattr(self.config, "normalize_reward", False))
        with seeded_weights(seeding.derive(seed, "weights")):
            self.build(net, seed)
        if not isinstance(getattr(self, "policy", None), NetworkPolicy):
            raise TypeError(f"{type(self).__name__} must set self.policy to one of rlcore.policies")
        self.policy.bf16, self.policy.capture = self.config.bf16, self.config.capture
        self.policy.settings = dict(vars(self.config))
        self.updater.tracker = ModuleTracker(self.to(self.device))
        self.eval()
        self.updater.optimizers = Optimizers(self)

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        """Make `policy`, the other modules and the optimisers, under a seeded torch generator."""
        raise NotImplementedError

    def step(self, batch: Batch) -> Update:
        """One gradient step, on tensors: a sample of replay, or a minibatch of `prepare`'s rows."""
        raise NotImplementedError

    def prepare(self, batch: Batch) -> Mapping[str, Nest]:
        """The rows that `epochs` shuffled passes draw their minibatches from, without gradients."""
        return dict(batch.flatten().items())

    def observe(self, batch: Batch) -> None:
        """Move the running statistics: before a single step, or after a batch's passes."""
        if "obs" in batch:
            obs = Batch(obs=batch.obs, shape=batch.shape).flatten().obs
            self.policy.inputs.update(obs)
            if self.privileged_inputs is not None:
                self.privileged_inputs.update(obs)
        if self.reward_scale.on:
            self.reward_scale.update(batch.reward, batch.weight)

    def check(self, batch: Batch) -> None:
        """Raise ValueError for a batch of arrays that it cannot learn from. It is not captured."""
        fields, policy = vars(batch), self._modules["policy"]
        assert isinstance(policy, NetworkPolicy)
        if isinstance(batch, Sample) and batch.gamma != self.config.gamma:
            raise ValueError(
                f"the buffer's gamma is {batch.gamma}, but the learner's is {self.config.gamma}"
            )
        if missing := [name for name in self.needs if name not in fields]:
            raise ValueError(f"{type(self).__name__} needs the batch fields {', '.join(missing)}")
        if self.config.categories and "obs" in fields:
            policy.inputs.check(batch.obs)
        if policy.needs_mask and masks.KEY not in fields:
            raise ValueError(
                "the policy acts with action masks, but the batch has none; "
                "build the buffer with **learner.replay_settings(info_masks=True)"
            )

    def row_shapes(self) -> dict[str, Nest]:
        """The shape of each row of these fields. A batch that has one of them must keep to it."""
        obs, action = (
            map_leaves(lambda space: list(space.shape), leaf_spaces(space))
            for space in (self.spec.observation_space, self.spec.action_space)
        )
        known = {"obs": obs, "next_obs": obs, "action": action}
        known |= {name: [] for name in _NUMBERS}
        shapes = {name: known[name] for name in self.needs if name in known}
        if width := self.policy.codec.width:
            shapes |= {name: [width] for name in (masks.KEY, masks.NEXT_KEY)}
        return shapes

    @classmethod
    def check_action_space(cls, given: Space, config: Any) -> None:
        """Raise ValueError for an action space that it cannot take, naming learners that can."""
        space = actions.without_huge_bounds(given, config.plain_spaces)
        if not cls.action_spaces.includes(space):
            able = (each for each in _stock(Learner) if each.action_spaces.includes(space))
            names = sorted({each.__name__ for each in able} - {"Composed"})
            huge = "" if space is given else ", whose bounds are too large to be meant as any"
            raise ValueError(
                f"the action space is {given}{huge}; {cls.__name__} takes "
                f"{cls.action_spaces.description}. These take that space: {', '.join(names)}"
            )

    @classmethod
    def learns_from(cls) -> tuple[str, ...]:
        """What `train` may give it: "rollouts" or "replay", "datasets" and "demonstrations"."""
        if issubclass(cls.Config, OfflineConfig):
            return ("datasets",)
        return ("replay", "datasets") if issubclass(cls.Config, OffPolicyConfig) else ("rollouts",)

    def replay_settings(self, *, info_masks: bool = False) -> dict[str, Any]:
        """The keywords of the `ReplayBuffer` that it trains from.

        `info_masks` adds fields for the action masks of a pool that has them in `info_keys`.
        """
        config, fields = self.config, mask_fields(self.spec) if info_masks else {}
        settings = {"gamma": config.gamma, "n_step": getattr(config, "n_step", 1), "fields": fields}
        if isinstance(config, OffPolicyConfig):
            settings["frame_stack"] = config.frame_stack
            exponent = config.prioritization
            settings["sampler"] = Prioritized(exponent, config.beta) if exponent else None
        return settings

    def update(self, batch: Batch) -> Update:
        """Learn from one batch of arrays or tensors. One that is refused changes nothing."""
        self.check(batch)
        if self.updater.accepted.has(batch):
            return self._learn(batch)
        check_shapes(batch, self.row_shapes(), flat=not self.in_minibatches)
        if is_tracing():
            # The copy below would become a part of the caller's trace.
            return self._learn(batch)
        # Only running `step` shows whether it can use fields of these names, shapes and dtypes.
        before = copy.deepcopy(self.state_dict())
        try:
            update = self._learn(batch)
        except Exception:
            self.load_state_dict(before)
            raise
        self.updater.accepted.add(batch)
        return update

    def _learn(self, batch: Batch) -> Update:
        policy: Any = self._modules["policy"]
        if masks.KEY in vars(batch) and not (policy.needs_mask or policy.mask_in_obs):
            policy.needs_mask = bool(policy.codec.width)
        if policy.bf16 != self.config.bf16 or policy.capture != self.config.capture:
            policy.bf16, policy.capture = self.config.bf16, self.config.capture
        update = self.updater(self, batch)
        if ranks.count() > 1 and update.metrics:
            shared = ranks.mean(torch.stack([value.float() for value in update.metrics.values()]))
            update.metrics.update(zip(update.metrics, shared, strict=True))
        return update

    @property
    def updates(self) -> int:
        """How many calls of `update` there have been, with any that is under way."""
        compute.refuse("reads `updates`, which is new at each call, and not `every(n)`")
        return self.updater.count

    def every(self, period: int, *, from_first: bool = False) -> bool:
        """Whether this is one of every `period` updates: the last of them, or else the first."""
        return compute.decide(functools.partial(self.updater.is_multiple, period, from_first))

    def normal(self, *shape: int) -> Tensor:
        """Standard normal numbers from the learner's own stream, the same on every device."""
        draw = functools.partial(torch.randn, shape, generator=self.generator)
        return compute.drawn(draw, self.generator, self.device)

    def network(
        self, outputs: int, net: EncoderFactory | None = None, output_gain: float | None = None
    ) -> Network:
        """A network from prepared observations to `outputs` numbers, as the config describes."""
        return Network(self.network_spec(net), outputs, output_gain)

    def network_spec(self, net: EncoderFactory | None) -> NetworkSpec:
        """The encoder and hidden layers that the config describes."""
        config = self.config
        # A user's encoder may have been trained on pixels as they are usually scaled.
        stretch = config.normalize_obs and not self.own_net
        images = ImageSettings(config.pixel_scale, config.channels, config.categories, stretch)
        shape = config.hidden, config.activation, images, config.layer_norm, config.plain_spaces
        return NetworkSpec(self._seen, net, *shape)

    def critic_spec(self, net: EncoderFactory | None) -> NetworkSpec:
        """What a critic is built from, with `critic_hidden` widths and `critic_only` keys."""
        hidden = getattr(self.config, "critic_hidden", None)
        hidden = self.config.hidden if hidden is None else hidden
        spec = self.network_spec(net)
        return dataclasses.replace(spec, hidden=hidden, privileged=self._privileged)

    def critic_inputs(self, obs: Nest, inputs: Nest) -> Nest:
        """What such a critic reads, given raw observations and the policy's `inputs` for them."""
        return inputs if self.privileged_inputs is None else (inputs, self.privileged_inputs(obs))

    def action_mask(self, batch: Batch, *, successor: bool = False) -> Tensor | None:
        """The flat mask of each row's `obs`, or of its `next_obs`, wherever the env gives it."""
        if self.policy.mask_in_obs:
            mask = (batch.next_obs if successor else batch.obs)[masks.KEY]
            return self.policy.codec.flat_mask(mask, 2 if "burn_in" in batch else 1)
        if not self.policy.needs_mask:
            return None
        return getattr(batch, masks.NEXT_KEY if successor else masks.KEY)  # type: ignore[no-any-return]

    def anneal(self, steps: int) -> None:
        """Move any schedule of the learner's own to this point in a run."""

    def scale_lr(self, factor: float) -> None:
        """Set every optimiser's learning rate to this multiple of its first."""
        self._optimizers().scale_lr(factor)

    def train(self, mode: bool = True) -> Self:
        """What is frozen stays in eval mode, as do targets, where dropout would only add noise."""
        super().train(mode)
        for target in targets_in(self):
            target.eval()
        for module in self.updater.tracker.in_eval if mode and self.updater.tracker else ():
            module.training = False
        return self

    def get_extra_state(self) -> dict[str, Any]:
        state = {"updates": self.updates, "shuffling": self.generator.get_state()}
        return state | ({"optimizers": own} if (own := self._optimizers().state_dict()) else {})

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.updater.count = state["updates"]
        self.generator.set_state(state["shuffling"].cpu())
        self._optimizers().load_state_dict(state.get("optimizers", {}))

    def _save_to_state_dict(self, *args: Any) -> None:
        # The optimisers' state and the targets have to fit the weights that are saved with them.
        self.updater.refresh(self)
        super()._save_to_state_dict(*args)

    def _load_from_state_dict(self, *args: Any) -> None:
        self.updater.refresh(self)
        super()._load_from_state_dict(*args)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name != "training" and "updater" in vars(self):
            self.updater.optimizers = None

    def _optimizers(self) -> Optimizers:
        if self.updater.optimizers is None:
            self.updater.optimizers = Optimizers(self)
        return self.updater.optimizers


def _stock(kind: type[Learner]) -> list[type[Learner]]:
    """rlcore's own learners among a class's descendants."""
    own = [each for each in kind.__subclasses__() if each.__module__.startswith("rlcore.")]
    return [found for each in own for found in (each, *_stock(each)) if "Config" in vars(found)]
