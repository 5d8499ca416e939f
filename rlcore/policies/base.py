"""What every trained policy shares."""

import contextlib
import math
from typing import Any, Self, TypeAlias, overload

import numpy as np
import torch
from torch import Tensor, nn

from rlcore import _core, compute
from rlcore.base import checks, seeding
from rlcore.base.files import PathLike
from rlcore.collect.layout import UNTRACED, CollectorLayout
from rlcore.compute.cuda.staging import Staging, staging_for
from rlcore.compute.devices import to_tensors
from rlcore.data import agents, masks
from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.data.spec import Space, Spec
from rlcore.data.step import Step
from rlcore.nets.networks import Network
from rlcore.nets.preprocessor import Preprocessor
from rlcore.nets.recurrent import RecurrentNetwork
from rlcore.policies import exporting
from rlcore.policies.action_codec import ActionCodec
from rlcore.policies.action_distribution import ActionDistribution
from rlcore.policies.checking import ObsCheck
from rlcore.policies.wiring import treats_rows_apart, wire

Choice: TypeAlias = tuple[Nest, Nest, dict[str, Nest]]
"""Actions in the env's units, the next state, and extras."""

_ROWS = (slice(1),)
# With fewer, a second launch costs more than stepping half of the envs takes.
_ENVS_FOR_TWO_GROUPS = 2048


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
        seen = network.spec.space
        self.inputs = Preprocessor(seen, normalize, network.spec.images)
        self.network, self._check_obs = network, ObsCheck(Spec(seen, spec.action_space))
        self.codec = ActionCodec(spec.action_space, network.spec.plain_spaces)
        self.agents: tuple[str, ...] = ()
        """The PettingZoo agents that it plays. It also takes a dict of their observations."""
        self.settings: dict[str, Any] = {}
        """The config of the learner that built it, from which another can be built to fit."""
        # Apart from `noise`, so that a callback which samples leaves training as it would be.
        self._sampling_noise = _core.Noise(seeding.derive(seed, "sampling"))
        self.noise = _core.Noise(seeding.derive(seed, "exploration"))
        self.mask_in_obs = masks.in_observation(spec)
        self.needs_mask = False
        """The policy was trained with masks from the info, and so cannot act without one."""
        self.bf16 = False
        """The policy acts at the precision of a learner whose config has `bf16`."""
        self.capture = False
        """On a GPU, a step of acting is one graph, as for a learner whose config has `capture`."""
        self.graphs = compute.OnCuda(NetworkPolicy._choose)
        self.acting = compute.OnCpu(NetworkPolicy._choose, acting=True)
        self._calls = compute.OnCpu(NetworkPolicy._choose)

    @property
    def device(self) -> torch.device:
        return self.inputs.placement.device

    def best_action(self, output: Tensor) -> Nest:
        """The deterministic actions for what `read` gave, in the env's units."""
        raise NotImplementedError

    def draws_per_step(self) -> tuple[int, int]:
        """How many uniform and how many normal numbers `explore` takes for each env."""
        raise NotImplementedError

    def explore(self, output: Tensor, draws: Tensor, ids: Tensor, state: Tensor | None) -> Choice:
        """What `act` returns when exploring, as tensors. `draws` has the uniform numbers first."""
        raise NotImplementedError

    def hold_noise(self, longest: int) -> None:
        """Correlate exploration in time, by repeating each env's draws for 1 to `longest` steps."""
        self.noise.hold([True] * sum(self.draws_per_step()), 1, longest)

    def distribution_of(self, output: Tensor) -> Any:
        """The distribution of flat actions that exploring draws from, for what `read` gave."""
        raise TypeError(f"a {type(self).__name__} has no distribution over the env's actions")

    def forward(self, obs: Nest, mask: Any = None, *, deterministic: bool = True) -> Any:
        """Actions for one observation or many, nested as the space is: tensors for tensors, and
        else NumPy. Without `deterministic` they are drawn as in exploring."""
        if self.agents and isinstance(obs, dict) and set(map(str, obs)) <= set(self.agents):
            each = {name: (own, mask and mask.get(name)) for name, own in obs.items()}
            return {name: self(*given, deterministic=deterministic) for name, given in each.items()}
        given, leading = self._as_rows(obs, mask)
        on_tensors = isinstance(next(leaves(given["obs"])), Tensor)
        if not deterministic:
            ids = np.arange(math.prod(leading))
            drawn = {"ids": ids, "draws": self._sampling_noise.draw(ids, *self.draws_per_step())}
            given |= to_tensors(drawn, self.device) if on_tensors else drawn
        if on_tensors:
            action = self._choose(given)[0]
            return map_leaves(lambda x: x.reshape((*leading, *x.shape[1:])), action)
        action = self._run(self._calls, given)[0]
        return map_leaves(lambda x: x.reshape((*leading, *x.shape[1:]))[()], action)

    def __getitem__(self, agent: Any) -> Self:
        """Itself, so that a program need not know whether agents share their policy."""
        checks.one_of("agent", str(agent), self.agents)
        return self

    def distribution(self, obs: Nest, mask: Any = None) -> ActionDistribution:
        """The distribution that exploring draws from, for one observation or many."""
        given, leading = self._as_rows(obs, mask)
        has_gradients = isinstance(next(leaves(given["obs"])), Tensor) and torch.is_grad_enabled()
        given, ids = to_tensors(given, self.device), np.arange(math.prod(leading))

        def draws() -> Tensor:
            drawn = self._sampling_noise.draw(ids, len(self.codec.choices), self.codec.continuous)
            return torch.from_numpy(drawn).to(self.device)

        with torch.set_grad_enabled(has_gradients):
            flat = self.distribution_of(self.read(given["obs"], None, given.get("mask"))[0])
            return ActionDistribution(flat, self.codec, leading, draws)

    def initial_state(self, n: int) -> Nest:
        if not isinstance(self.network, RecurrentNetwork):
            return None
        return np.zeros((n, self.network.state_size), np.float32)

    def act(self, step: Step, state: Nest, *, explore: bool) -> Choice:
        # Only for all the envs at once: the other sizes of batch are too many to trace.
        return self.act_on(step, state, explore, trace=len(step.ids) == self.spec.num_envs)

    def act_on_all(self, step: Step, state: Nest, *, explore: bool) -> Choice:
        """`act`, for a caller whose batches all have one size, which is therefore worth a trace."""
        if self._has_own_act:
            return self.act(step, state, explore=explore)
        return self.act_on(step, state, explore, trace=True)

    def act_on(self, step: Step, state: Nest, explore: bool, *, trace: bool) -> Choice:
        if explore and self.device.type == "cpu":
            self._before_exploring()
        self._check_obs(step.obs, len(step.ids), self.inputs)
        given = self._given(step.obs, step.info.get(masks.KEY), state, step.ids, explore)
        if explore:
            given["draws"] = self.noise.draw(step.ids, *self.draws_per_step())
        return self._run(self.acting, given, trace)

    def captured(self, layout: CollectorLayout, state: Nest, explore: bool) -> Any:
        """This policy as the collector's C++ loop can run it; or None; or else UNTRACED."""
        self._before_exploring()
        if self._has_own_act:
            return None
        needs = self.needs_mask, sum(self.draws_per_step()) if explore else 0
        if layout.example is None or needs != layout.needed:
            if self.inputs.checks_on_host or not isinstance(state, np.ndarray | None):
                return None
            obs, mask, ids = layout.blank_inputs()
            layout.example = self._given(obs, mask, state, ids, explore)
            if explore:
                layout.example["draws"] = np.zeros((len(ids), needs[1]), np.float32)
            layout.needed = self.needs_mask, needs[1]
        given = layout.example
        uniform = explore and self.draws_per_step()[0]
        if (staging := staging_for(self, self.device)) is not None:
            return self._on_gpu(layout, given, uniform, staging) if self.capture else None
        found = self.acting.find((given,), _ROWS, self.bf16)
        if found is None:
            traceable = self.acting.may_trace and self.acting.usable() and self.device.type == "cpu"
            return UNTRACED if traceable else None
        self.acting.count(found[0])
        if (program := found[0].program) is None or not program.row_wise:
            return None
        key = program, layout.tags
        if layout.wired[0] != key:
            layout.wired = key, wire(program.executable, program.outputs, given, uniform, layout)
        return layout.wired[1]

    def _on_gpu(
        self, layout: CollectorLayout, given: dict[str, Nest], uniform: int, staging: Staging
    ) -> Any:
        if (entry := self.graphs.find((given,), self.bf16)) is None:
            return UNTRACED if self.graphs.may_trace else None
        self.graphs.count(entry)
        if (graph := entry.program) is None or not graph.is_pure:
            return None
        key = graph, layout.tags, layout.on_all_envs
        if layout.wired[0] != key:
            layout.wired, count = (key, None), layout.spec.num_envs
            if (apart := treats_rows_apart(self)) or layout.on_all_envs:
                halves = apart and count >= _ENVS_FOR_TWO_GROUPS and count % 2 == 0
                relay = self.graphs.relay(self, graph, staging, self.bf16, count // (1 + halves))
                groups = [relay.group() for _ in range(1 + halves)]
                layout.wired = key, wire(groups, graph.outputs, given, uniform, layout)
        return layout.wired[1]

    def read(
        self, obs: Nest, state: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """What `best_action` and `explore` take, and the next state, from batches of tensors."""
        inputs = self.inputs(obs)
        output, state = (
            self.network(inputs, state) if self.recurrent else (self._output(inputs), None)
        )
        mask = self.codec.flat_mask(obs[masks.KEY]) if self.mask_in_obs else mask
        return self.codec.masked(self.scores(output), mask), state

    @overload
    def export(self) -> torch.export.ExportedProgram: ...
    @overload
    def export(self, path: PathLike) -> None: ...
    def export(self, path: PathLike | None = None) -> torch.export.ExportedProgram | None:
        """The deterministic policy, from a batch of raw observations of any size to its actions.

        After them it takes any mask that it needs, and then any state, which it also returns.
        With a `path`, it is written there: as .pt2 for torch, as .onnx, or as a C header (.h).
        """
        if path is None:
            return exporting.program(self)
        exporting.write(self, path)
        return None

    def get_extra_state(self) -> dict[str, Any]:
        noise = torch.from_numpy(self.noise.state().view(np.int64))
        return {"noise": noise} | {
            name: value
            for name, value in vars(self).items()
            if name in ("needs_mask", "agents") and value
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.needs_mask, self.agents = state.get("needs_mask", False), state.get("agents", ())
        self.noise.restore(state["noise"].numpy(force=True).view(np.uint64).tolist())

    def _before_exploring(self) -> None:
        """Catch up with any buffer that Python branches on. It may wait for the device."""

    @property
    def _has_own_act(self) -> bool:
        return type(self).act is not NetworkPolicy.act or "act" in vars(self)

    def _output(self, inputs: Nest) -> Tensor:
        return self.network(inputs)  # type: ignore[no-any-return]

    def scores(self, output: Tensor) -> Tensor:
        """The network's output as one number per discrete action, which a mask can strike out."""
        return output

    def _given(self, obs: Nest, mask: Any, state: Nest, ids: Any, explore: bool) -> dict[str, Nest]:
        given = {"obs": obs} if state is None else {"obs": obs, "state": state}
        if mask is not None and self.codec.width:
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
        if trace and self.capture and captured is self.acting:
            choice = self.graphs(self, (given,), device, self.bf16, True)
        else:
            with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, self.bf16):
                choice = captured.in_torch(self, (staging.upload(given),))
        return staging.download(choice)()  # type: ignore[no-any-return]

    def _as_rows(self, obs: Nest, mask: Any) -> tuple[dict[str, Nest], tuple[int, ...]]:
        """What `_choose` takes, from arrays or tensors with any leading axes; and those axes."""
        if self.recurrent:
            raise TypeError(
                "a recurrent policy needs its state; run it with rlcore.evaluate or a Collector, "
                "or call its act()"
            )
        if mask is None and self.needs_mask:
            raise ValueError("the policy was trained with action masks; call policy(obs, mask)")
        obs = agents.keyed(obs) if agents.reads_state(self.spec) else obs
        on_tensors = isinstance(next(leaves(obs)), Tensor)
        leading: list[tuple[int, ...]] = []

        def as_rows(space: Space, leaf: Any) -> Any:
            shape, leaf = space.shape or (), leaf if on_tensors else np.asarray(leaf)
            split = leaf.ndim - len(shape)
            if split < 0 or tuple(leaf.shape[split:]) != shape:
                raise ValueError(
                    f"obs has shape {tuple(leaf.shape)}, expected it to end in {shape}"
                )
            leading.append(leaf.shape[:split])
            return leaf.reshape(-1, *shape)

        given = {"obs": map_leaves(as_rows, self.inputs.spaces, obs)}
        self._check_obs(given["obs"], math.prod(leading[0]), self.inputs)
        if mask is not None:
            flags = self._flat_mask(mask, tuple(leading[0]))
            given["mask"] = to_tensors(flags, self.device) if on_tensors else np.asarray(flags)
        return given, leading[0]

    def _flat_mask(self, mask: Nest, leading: tuple[int, ...]) -> Any:
        """A caller's mask as [rows, width]."""
        space, is_tensor = self.spec.action_space, isinstance(next(leaves(mask)), Tensor)
        if isinstance(mask, list) and (leading or self.codec.is_discrete):
            mask = np.asarray(mask)
        with contextlib.suppress(ValueError):
            flags = masks.flat(space, mask, len(leading), torch if is_tensor else np)
            if tuple(flags.shape[:-1]) == leading:
                return flags.reshape(-1, self.codec.width)
        came = tuple(mask.shape) if hasattr(mask, "shape") else map_leaves(np.shape, mask)
        raise ValueError(
            f"mask has shape {came}, expected a flag for each observation and each action "
            f"of {space}"
        )
