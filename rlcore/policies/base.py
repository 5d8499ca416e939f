"""What every trained policy shares."""

import math
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlcore import _core, compute
from rlcore.base import seeding
from rlcore.collect.layout import UNTRACED, CollectorLayout
from rlcore.compute.cuda.staging import staging_for
from rlcore.compute.devices import to_tensors
from rlcore.data import masks
from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.data.spec import Space, Spec
from rlcore.data.step import Step
from rlcore.nets.networks import Network
from rlcore.nets.preprocessor import Preprocessor
from rlcore.nets.recurrent import RecurrentNetwork
from rlcore.policies.checking import ObsCheck
from rlcore.policies.distributions import mask_logits
from rlcore.policies.exporting import export
from rlcore.policies.wiring import wire

Choice: TypeAlias = tuple[Nest, Nest, dict[str, Nest]]
"""Actions in the env's units, the next state, and extras."""

_ROWS = (slice(1),)


class NetworkPolicy(nn.Module):
    """Observations go through `inputs` and `network`; a subclass makes actions of the output."""

    def __init__(
        self,
        spec: Spec,
        network: Network | RecurrentNetwork,
        *,
        normalize: bool = True,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.spec, self.recurrent = spec, isinstance(network, RecurrentNetwork)
        self.inputs = Preprocessor(spec.observation_space, normalize, network.images)
        self.network, self._check_obs = network, ObsCheck(spec)
        self.noise = _core.Noise(seeding.derive(seed, "exploration"))
        self.mask_in_obs = masks.in_observation(spec)
        self.needs_mask = False
        """The policy was trained with masks from the info, and so cannot act without one."""
        self.bf16 = False
        """The policy acts at the precision of a learner whose config has `bf16`."""
        self.acting = compute.OnCpu(NetworkPolicy._choose, acting=True)
        self._calls = compute.OnCpu(NetworkPolicy._choose)

    @property
    def device(self) -> torch.device:
        return self.inputs.placement.device

    def best_action(self, output: Tensor) -> Tensor:
        """The deterministic actions for what `read` gave, in the env's units."""
        raise NotImplementedError

    def draws_per_step(self) -> tuple[int, int]:
        """How many uniform and how many normal numbers `explore` takes for each env."""
        raise NotImplementedError

    def explore(self, output: Tensor, draws: Tensor, ids: Tensor, state: Tensor | None) -> Choice:
        """What `act` returns when exploring, as tensors. `draws` has the uniform numbers first."""
        raise NotImplementedError

    def forward(self, obs: Nest, mask: Any = None) -> Any:
        """Deterministic actions for one observation or many: a tensor for tensors, else NumPy."""
        if self.recurrent:
            raise TypeError(
                "a recurrent policy needs its state; run it with rlcore.evaluate or a Collector, "
                "or call its act()"
            )
        if mask is None and self.needs_mask:
            raise ValueError("the policy was trained with action masks; call policy(obs, mask)")
        if isinstance(next(leaves(obs)), Tensor):
            mask = None if mask is None else to_tensors(mask, self.device)
            given, leading = self._as_rows(obs, mask)
            self._check_obs(given["obs"], math.prod(leading), self.inputs)
            action = self._choose(given)[0]
            return action.reshape((*leading, *action.shape[1:]))
        arrays = map_leaves(lambda _, leaf: np.asarray(leaf), self.inputs.spaces, obs)
        given, leading = self._as_rows(arrays, None if mask is None else np.asarray(mask))
        self._check_obs(given["obs"], math.prod(leading), self.inputs)
        action = self._run(self._calls, given)[0]
        return action.reshape((*leading, *action.shape[1:]))[()]

    def initial_state(self, n: int) -> Nest:
        if not isinstance(self.network, RecurrentNetwork):
            return None
        return np.zeros((n, self.network.state_size), np.float32)

    def act(self, step: Step, state: Nest, *, explore: bool) -> Choice:
        # Only for all the envs at once: the other sizes of batch are too many to trace.
        return self.act_on(step, state, explore, trace=len(step.ids) == self.spec.num_envs)

    def act_on(self, step: Step, state: Nest, explore: bool, *, trace: bool) -> Choice:
        self._check_obs(step.obs, len(step.ids), self.inputs)
        given = self._given(step.obs, step.info.get(masks.KEY), state, step.ids, explore)
        if explore:
            given["draws"] = self.noise.draw(step.ids, *self.draws_per_step())
        return self._run(self.acting, given, trace)

    def captured(self, layout: CollectorLayout, state: Nest, explore: bool) -> Any:
        """This policy as the collector's C++ loop can run it; or None; or else UNTRACED."""
        if type(self).act is not NetworkPolicy.act or "act" in vars(self):
            return None
        if layout.example is None or self.needs_mask != layout.needed_mask:
            if self.inputs.checks_on_host or not isinstance(state, np.ndarray | None):
                return None
            obs, mask, ids = layout.blank_inputs()
            layout.example = self._given(obs, mask, state, ids, explore)
            if explore:
                count = sum(self.draws_per_step())
                layout.example["draws"] = np.zeros((len(ids), count), np.float32)
            layout.needed_mask = self.needs_mask
        given = layout.example
        found = self.acting.find((given,), _ROWS, self.bf16)
        if found is None:
            traceable = self.acting.may_trace and self.acting.usable() and self.device.type == "cpu"
            return UNTRACED if traceable else None
        self.acting.count(found[0])
        if (program := found[0].replay) is None:
            return None
        key = program, layout.tags
        if layout.wired[0] != key:
            layout.wired = key, wire(program, given, explore and self.draws_per_step()[0], layout)
        return layout.wired[1]

    def read(
        self, obs: Nest, state: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """What `best_action` and `explore` take, and the next state, from batches of tensors."""
        inputs = self.inputs(obs)
        output, state = (
            self.network(inputs, state) if self.recurrent else (self._output(inputs), None)
        )
        return mask_logits(self.scores(output), obs[masks.KEY] if self.mask_in_obs else mask), state

    def export(self) -> torch.export.ExportedProgram:
        """The deterministic policy, from a batch of raw observations of any size to its actions.

        After them it takes any mask that it needs, and then any state, which it also returns.
        """
        return export(self)

    def get_extra_state(self) -> dict[str, Any]:
        noise = torch.from_numpy(self.noise.state().view(np.int64))
        return {"noise": noise} | ({"needs_mask": True} if self.needs_mask else {})

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.needs_mask = state.get("needs_mask", False)
        self.noise = _core.Noise.from_state(
            state["noise"].numpy(force=True).view(np.uint64).tolist()
        )

    def _output(self, inputs: Nest) -> Tensor:
        return self.network(inputs)  # type: ignore[no-any-return]

    def scores(self, output: Tensor) -> Tensor:
        """The network's output as one number per discrete action, which a mask can strike out."""
        return output

    def _given(self, obs: Nest, mask: Any, state: Nest, ids: Any, explore: bool) -> dict[str, Nest]:
        given = {"obs": obs} if state is None else {"obs": obs, "state": state}
        if mask is not None and isinstance(self.spec.action_space, spaces.Discrete):
            given["mask"] = mask
            if explore and not (self.needs_mask or self.mask_in_obs):
                self.needs_mask = True
        elif self.needs_mask:
            raise ValueError(
                "the policy was trained with action masks, but has none: the env must give one in "
                "its info, and a pool of your own needs info_keys=['action_mask']"
            )
        return given | {"ids": np.array(ids)} if explore else given

    def _choose(self, given: dict[str, Nest]) -> Choice:
        """One step of acting, on tensors. It explores if it is given draws."""
        state = given.get("state")
        output, memory = self.read(given["obs"], state, given.get("mask"))
        if "draws" in given:
            action, state, extras = self.explore(output, given["draws"], given["ids"], state)
        else:
            action, extras = self.best_action(output), {}
        return action, state if memory is None else memory, extras

    def _run(self, captured: compute.OnCpu, given: dict[str, Nest], trace: bool = True) -> Choice:
        """`_choose`, from arrays to arrays."""
        device = self.device
        if (staging := staging_for(self, device)) is None:
            choice = captured(self, (given,), _ROWS, self.bf16, trace)
            return map_leaves(lambda x: None if x is None else x.numpy(force=True), choice)  # type: ignore[no-any-return]
        with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, self.bf16):
            choice = captured.in_torch(self, (staging.upload(given),))
        arriving = map_leaves(lambda x: None if x is None else staging.download(x), choice)
        return map_leaves(lambda wait: wait and wait(), arriving)  # type: ignore[no-any-return]

    def _as_rows(self, obs: Nest, mask: Any) -> tuple[dict[str, Nest], tuple[int, ...]]:
        """What `_choose` takes, from arrays or tensors with any leading axes; and those axes."""
        leading: list[tuple[int, ...]] = []

        def as_rows(space: Space, leaf: Any) -> Any:
            shape = space.shape or ()
            split = leaf.ndim - len(shape)
            if split < 0 or tuple(leaf.shape[split:]) != shape:
                raise ValueError(
                    f"obs has shape {tuple(leaf.shape)}, expected it to end in {shape}"
                )
            leading.append(leaf.shape[:split])
            return leaf.reshape(-1, *shape)

        given, actions = (
            {"obs": map_leaves(as_rows, self.inputs.spaces, obs)},
            self.spec.action_space,
        )
        if mask is not None:
            if not isinstance(actions, spaces.Discrete) or mask.shape != (*leading[0], actions.n):
                raise ValueError(
                    f"mask has shape {tuple(mask.shape)}, "
                    f"expected a flag for each observation and each action of {actions}"
                )
            given["mask"] = mask.reshape(-1, mask.shape[-1])
        return given, leading[0]
