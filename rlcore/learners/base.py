"""What every learner shares."""

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlcore import masks, ranks, seeding
from rlcore.batch import Batch, Sample
from rlcore.configs import Config, ReplayConfig
from rlcore.cuda.staging import staging_for
from rlcore.devices import choose_device
from rlcore.learners import on_gpu
from rlcore.learners.adam import Adam
from rlcore.learners.targets import targets_in
from rlcore.learners.turns import Turn as Turn
from rlcore.learners.turns import Update as Update
from rlcore.nest import Nest, map_leaves
from rlcore.nets.encoders import EncoderFactory
from rlcore.nets.images import Images
from rlcore.nets.inputs import to_tensors
from rlcore.nets.networks import Body, Network
from rlcore.policies import NetworkPolicy
from rlcore.replay import Prioritized
from rlcore.replay.options import mask_fields
from rlcore.spec import Spec


class Learner(nn.Module):
    """Trains `policy`. Its state dict holds the networks, the optimiser and the normalisers."""

    Config: ClassVar[type[Config]]
    policy: NetworkPolicy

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
        self.own_net, self.updates = net is not None, 0
        self._shuffling = torch.Generator().manual_seed(seeding.derive(seed, "minibatches"))
        with seeded_torch(seeding.derive(seed, "weights")):
            self.build(net, seed)
        self.to(self.device).eval()
        self._optimizers = [module for module in self.modules() if isinstance(module, Adam)]
        # Stock networks act alike in both modes, and switching costs as much as a small layer.
        self._has_modes = self.own_net or not type(self).__module__.startswith("rlcore.")

    def update(self, batch: Batch) -> Update:
        """Learn from one batch, without reading any tensor on the host."""
        if isinstance(batch, Sample) and batch.gamma != self.config.gamma:
            raise ValueError(
                f"the buffer's gamma is {batch.gamma}, but the learner's is {self.config.gamma}"
            )
        self._check(batch)
        self.updates += 1
        try:
            turn = self._turn(batch)
        except ValueError:
            self.updates -= 1
            raise
        if self._has_modes:
            self.train()
        try:
            with torch.enable_grad():
                if staging := staging_for(self, self.device):
                    update = on_gpu.update(self, staging, batch, turn)
                else:
                    update = self._update(batch, turn)
        finally:
            if self._has_modes:
                self.eval()
        if ranks.count() > 1 and update.metrics:
            shared = ranks.mean(torch.stack([value.float() for value in update.metrics.values()]))
            update.metrics.update(zip(update.metrics, shared, strict=True))
        return update

    def replay_settings(self, *, info_masks: bool = False) -> dict[str, Any]:
        """The keywords of the `ReplayBuffer` that it trains from.

        `info_masks` adds fields for the action masks of a pool that has them in `info_keys`.
        """
        config, fields = self.config, mask_fields(self.spec) if info_masks else {}
        settings = {"gamma": config.gamma, "n_step": getattr(config, "n_step", 1), "fields": fields}
        if isinstance(config, ReplayConfig):
            settings["frame_stack"] = config.frame_stack
            settings["sampler"] = Prioritized(config.alpha, config.beta) if config.alpha else None
        return settings

    def train(self, mode: bool = True) -> Self:
        """Targets stay in eval mode, since dropout in them would only add noise."""
        super().train(mode)
        for target in targets_in(self):
            target.eval()
        return self

    def build(self, net: EncoderFactory | None, seed: int | None) -> None:
        """Make `policy` and the other modules, under a seeded torch generator."""
        raise NotImplementedError

    def network(
        self, outputs: int, net: EncoderFactory | None = None, output_gain: float | None = None
    ) -> Network:
        """A network from prepared observations to `outputs` numbers, as the config describes."""
        return Network(self._body(net), outputs, output_gain)

    def uses_kernels(self) -> bool:
        """Whether the policy's MLP runs natively."""
        return self.policy.network.head.is_native()

    def scale_lr(self, factor: float) -> None:
        """Set every optimiser's learning rate to this multiple of its first."""
        for optimizer in self._optimizers:
            optimizer.lr.fill_(optimizer.first_lr * factor)

    def get_extra_state(self) -> dict[str, Any]:
        return {"updates": self.updates, "shuffling": self._shuffling.get_state()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self._shuffling.set_state(state["shuffling"].cpu())

    def _body(self, net: EncoderFactory | None) -> Body:
        config = self.config
        images = Images(config.pixel_scale, config.channels, config.categories)
        return Body(self.spec.observation_space, net, config.hidden, config.activation, images)

    def _choices(self) -> int:
        if not isinstance(actions := self.spec.action_space, spaces.Discrete):
            raise ValueError(
                f"the action space is {actions}; {type(self).__name__} takes a Discrete"
            )
        return int(actions.n)

    def _box_size(self, or_else: str = "") -> int:
        box = self.spec.action_space
        if not (isinstance(box, spaces.Box) and box.low.dtype.kind == "f" and box.is_bounded()):
            raise ValueError(
                f"the action space is {box}; "
                f"{type(self).__name__} takes {or_else}a bounded float Box"
            )
        return box.low.size

    def _check(self, batch: Batch) -> None:
        policy = self.policy
        if "obs" in batch:
            policy.inputs.check(batch.obs)
        if masks.KEY in batch:
            discrete = isinstance(self.spec.action_space, spaces.Discrete)
            policy.needs_mask = discrete and not policy.mask_in_obs
        elif policy.needs_mask:
            raise ValueError(
                "the policy acts with action masks, but the batch has none; "
                "build the buffer with **learner.replay_settings(info_masks=True)"
            )

    def _turn(self, batch: Batch) -> Turn:
        return Turn()

    def _update(self, batch: Batch, turn: Turn) -> Update:
        raise NotImplementedError

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._shuffling)

    def _orders(self, count: int) -> Tensor:
        """[epochs, count]: a shuffle for each."""
        epochs = range(getattr(self.config, "epochs", 1))
        return torch.stack([torch.randperm(count, generator=self._shuffling) for _ in epochs])

    def _minibatches(self, rows: Nest, orders: Tensor) -> Iterator[Nest]:
        for order in orders:
            for chosen in order.split(self.config.batch_size):
                yield map_leaves(lambda x, chosen=chosen: x.index_select(0, chosen), rows)

    def _transition_inputs(self, batch: Batch) -> tuple[Nest, Nest]:
        """A sample's obs and next_obs, prepared once the statistics have taken in the first."""
        inputs, (obs, next_obs) = self.policy.inputs, self._tensors(batch, "obs", "next_obs")
        inputs.update(obs)
        return inputs(obs), inputs(next_obs)

    def _mask(self, batch: Batch, obs: Nest) -> Tensor | None:
        if self.policy.mask_in_obs:
            return obs[masks.KEY]  # type: ignore[no-any-return]
        return self._tensors(batch, masks.KEY)[0] if self.policy.needs_mask else None

    def _next_mask(self, batch: Batch) -> Tensor | None:
        if self.policy.mask_in_obs:
            return to_tensors(batch.next_obs[masks.KEY], self.device)  # type: ignore[no-any-return]
        return self._tensors(batch, masks.NEXT_KEY)[0] if self.policy.needs_mask else None

    def _tensors(self, batch: Batch, *names: str) -> tuple[Any, ...]:
        if missing := [name for name in names if name not in batch]:
            raise ValueError(f"{type(self).__name__} needs the batch fields {', '.join(missing)}")
        return to_tensors(tuple(batch[name] for name in names), self.device)  # type: ignore[no-any-return]


def detached(metrics: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.detach() for name, value in metrics.items()}


@contextlib.contextmanager
def seeded_torch(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generator for the CPU, and any for `device`, and put them back after."""
    gpus = [device.index] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for index in gpus:
            torch.cuda.default_generators[index].manual_seed(seed)
        yield
