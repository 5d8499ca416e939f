"""`train`: from its arguments to a record, a learner and the stages that train it."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.conv import _ConvNd

from rlcore import compute, loop
from rlcore.base import checks, resources, seeding, signals
from rlcore.base.files import PathLike
from rlcore.checkpoints import policies
from rlcore.checkpoints.folder import POLICY, RECORD, folder_of, numbered
from rlcore.compute import ranks
from rlcore.compute.devices import choose_device
from rlcore.data import as_json, masks
from rlcore.data.spec import Spec
from rlcore.data.step import InfoKeys
from rlcore.envs.closing import CLOSE_SECONDS
from rlcore.envs.factory import Wrapper
from rlcore.envs.record import EnvRecord
from rlcore.errors import Error
from rlcore.learners import Learner
from rlcore.nets.encoders import EncoderFactory
from rlcore.policies import NetworkPolicy
from rlcore.replay import ReplayBuffer
from rlcore.training import data_stages, many_agents
from rlcore.training.hindsight import goal_env
from rlcore.training.pools import as_source, is_dataset, resolved
from rlcore.training.record import OPPONENT, RunRecord
from rlcore.training.recording import KeepRecord, claim, describe_inputs
from rlcore.training.run import Run
from rlcore.training.run_config import RunConfig, checked_options, learner_class
from rlcore.training.sources import Sources
from rlcore.training.stages import Training
from rlcore.training.title import title
from rlcore.training.warm_start import WarmStart

# In weights. The stock encoder of large images has 78,000, and that of small ones 5,000.
_LARGE_CONVOLUTIONS = 20_000


def train(
    learner: str | type[Learner],
    env: Any,
    *,
    steps: int | None = None,
    seed: int | None = None,
    run_dir: PathLike | None = None,
    resume: bool = False,
    accept_changes: bool = False,
    stop_at: float | None = None,
    eval_env: Any = None,
    env_kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    wrappers: Sequence[Wrapper | str] | None = None,
    info_keys: InfoKeys | None = None,
    workers: int | None = None,
    native: bool | None = None,
    step_timeout: float | None = None,
    restarts: int | None = None,
    net: EncoderFactory | None = None,
    init: PathLike | Run | NetworkPolicy | None = None,
    demos: PathLike | ReplayBuffer | None = None,
    opponent: Any = None,
    actors: int | None = None,
    ray: str | None = None,
    callbacks: Sequence[loop.Stage] | loop.Stage | None = (),
    device: str | torch.device | None = None,
    threads: int | None = None,
    quiet: bool = False,
    tensorboard: bool = False,
    loggers: Sequence[str | loop.Logger] = (),
    **settings: Any,
) -> Run:
    """Train a learner on an env, with its preset for that env if there is one.

    An exception that ends the run, such as KeyboardInterrupt, has the run so far as its `run`.

    Args:
        learner: A learner's name, such as "ppo", or its class.
        env: A pool or whatever `make` takes; or a ReplayBuffer or a dataset's Path, to train
            offline on it in shuffled epochs.
        steps: Stop after the iteration that reaches this many; by default the preset's, or 1e6.
        seed: Covers envs, warm-up, exploration, sampling and weights. By default one is drawn.
        run_dir: Where to keep checkpoints, metrics and the policy. None writes nothing.
        resume: Carry on the run in `run_dir`, or start it. What is not passed is as it was saved.
        accept_changes: Resume although the env or the data differ from the run's, and record that.
        stop_at: Stop once an evaluation's mean return is above this by two standard errors.
        eval_env: A pool or an env to evaluate on; by default, more of `env`.
            An env instance or a dataset has no more to give.
        env_kwargs: As for `make`, as are `wrappers`, `info_keys`, `workers`, `native`,
            `step_timeout` and `restarts`. They also apply to an `eval_env` that is an id or a
            factory, though `env_kwargs` only if that is `env`, or `env` is a dataset.
        net: Builds your own encoder, a module from observations to [B, F].
        init: A run, its folder or a policy, whose weights and network sizes the run starts with.
        demos: Steps to mix into replay's batches: a buffer, or a file for `datasets.from_file`.
        opponent: Whom evaluation plays in a PettingZoo env: "random", which is the default under
            self-play, a policy, a run or its folder, or a function of one observation.
        actors: How many processes collect, each from `num_envs` envs, while this one learns.
        ray: The address of a Ray cluster on which to run the actors.
        callbacks: Stages to run after the stock ones.
        device: Where the networks run: "cpu", "cuda" or "auto". By default the CPU, or where a
            resumed run last did.
        threads: The most to compute on; by default the usable cores.
        quiet: Show no progress.
        tensorboard: Log to TensorBoard too, in `run_dir`.
        loggers: Where else the records go: "wandb", "mlflow" or a `loop.Logger` of your own.
        **settings: Fields of the learner's Config, which override the preset.
    """
    kind, env = learner_class(learner), as_source(env)
    eval_env = None if eval_env is None else resolved(eval_env)
    callbacks = checks.functions("callbacks", callbacks, "a list of functions of the context")
    options = checked_options(
        steps=steps,
        seed=seed,
        stop_at=stop_at,
        threads=threads,
        tensorboard=tensorboard or None,
        actors=actors,
    ) | {"on_ray": ray is not None}
    make_options = _given(
        env_kwargs=env_kwargs,
        wrappers=wrappers,
        info_keys=info_keys,
        workers=workers,
        native=native,
        step_timeout=step_timeout,
        restarts=restarts,
    )
    folder = folder_of(run_dir)
    device = choose_device(device or _last_device(folder if resume else None))

    training = None
    try:
        with _run_scope(device) as stack:
            saved, offline = claim(stack, folder, resume), is_dataset(env)
            name = getattr(eval_env if offline else env, "name", "")
            resumes = saved is not None and folder is not None and bool(numbered(folder))
            start = None if init is None or resumes else WarmStart(init, kind, net)
            chosen = RunConfig(kind, name, offline, settings, options, saved, start)
            seed = chosen.own_seed
            stack.enter_context(compute.seeded(seeding.derive(seed, "torch"), device))
            opening = make_options, saved, seed, _may_have_masks(folder, saved)
            sources = Sources(stack, env, eval_env, kind, chosen.config, *opening)
            if sources.envs:
                chosen.adopt_num_envs(sources.envs.num_envs)
            many_agents.settle(chosen, sources.envs, {"demos": demos is not None})
            opponent, opponent_text = many_agents.opponent_of(opponent, sources.envs)
            goals = goal_env(stack, sources.envs, chosen.config, bool(settings.get("hindsight")))
            chosen.settle_replay(goals.hindsight.goals if goals else 0, demos is not None)

            agent = _build_learner(stack, kind, sources, chosen, net, device)
            first_weights = start.apply(agent) if start else None
            ranks.copy_from_first(agent)
            if isinstance(source := sources.to_learn_from(agent), ReplayBuffer):
                chosen.require_fit(source)
            shown = data_stages.demonstrations(agent, sources.envs, demos, seed, goals)

            described = {role: EnvRecord.of(pool) for role, pool in sources.pools.items()}
            # Hashing a dataset can take long, and serves only a folder.
            data, expert = (source, shown) if folder else (None, None)
            record = RunRecord(
                learner=policies.learner_name(kind),
                env=described.get("env"),
                eval_env=described.get("eval_env"),
                spec=as_json.from_spec(sources.spec),
                offline=offline,
                config=dataclasses.asdict(chosen.config),
                inputs=describe_inputs(data, expert, net, first_weights)
                | _given(**{OPPONENT: opponent_text}),
                inputs_complete=bool(folder) or not (offline or shown is not None),
                device=str(device),
                **chosen.options,
            )
            writes = folder if ranks.rank() == 0 else None
            keeping = KeepRecord(record, saved, sources.pools, accept_changes, writes)
            for stage in callbacks:
                if hook := getattr(stage, "on_record", None):
                    hook(keeping.record)
            heading = title(agent, source, record, chosen.origin)
            training = Training(
                agent, sources, keeping, folder, heading, quiet, seed, opponent, loggers
            )

            collecting = stack.enter_context(contextlib.ExitStack())
            if isinstance(source, ReplayBuffer):
                keep_best = not training.evaluates
                stages = data_stages.offline(agent, source, seed, record.seed, keep_best)
            elif source.agents:
                stages = many_agents.stages(collecting, agent, source, seed)
            elif count := record.actors:
                stages = data_stages.from_actors(agent, source, shown, seed, net, count, ray, goals)
                if source is not env:
                    source.close()
            else:
                stages = data_stages.online(collecting, agent, source, shown, seed, goals)
            training.run(stages, list(callbacks), collecting)
    except BaseException as error:
        if training is not None and training.ctx.steps:
            error.run = training.result()  # type: ignore[attr-defined]
            error.add_note("The run so far is this exception's attribute `run`.")
        raise
    if training is None:
        raise Error("a signal stopped the run before it began")
    return training.result()


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


@contextlib.contextmanager
def _run_scope(device: torch.device) -> Iterator[contextlib.ExitStack]:
    """A stack for all that a run opens. A signal is delivered only once that has been closed."""
    joined = ranks.joined(device) if ranks.launched() else contextlib.nullcontext()
    patience, stack = contextlib.ExitStack(), contextlib.ExitStack()
    # Or an env or a callback that names no GPU would open a context on the first.
    current = torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
    with current, joined, signals.deferred(ranks.count()) as caught, patience, stack:
        try:
            yield stack
        finally:
            patience.enter_context(caught.abandonable(CLOSE_SECONDS))


def _build_learner(
    stack: contextlib.ExitStack,
    kind: type[Learner],
    sources: Sources,
    chosen: RunConfig,
    net: EncoderFactory | None,
    device: torch.device,
) -> Any:
    """The learner, with the threads that it computes on set until the stack closes."""
    cores = chosen.options["threads"] or _spare_cores(chosen.options)
    stack.enter_context(compute.threads(cores))
    stack.enter_context(compute.torch_threads(1))

    def one(spec: Spec, seed: int) -> Learner:
        return kind(spec, chosen.config, net=net, device=device, seed=seed)

    if sources.envs and (agents := sources.envs.agents):
        learner = many_agents.build(agents, chosen.config, chosen.own_seed, one)
    else:
        learner = one(sources.spec, chosen.own_seed)
    all_torch = net is not None or not compute.switched_on()
    if _convolves_much(learner) or (chosen.options["threads"] and all_torch):
        # Only where torch does the real work: otherwise its idle threads spin on the cores.
        stack.enter_context(compute.torch_threads(cores))
    return learner


def _last_device(folder: Path | None) -> str:
    """A run that was on a GPU goes on there or, if this machine lacks that one, on any."""
    saved = RunRecord.read(folder).device if folder and (folder / RECORD).exists() else "cpu"
    kind, _, index = saved.partition(":")
    # Under torchrun each rank has a GPU of its own, and the record has only the first one's.
    is_here = index.isdecimal() and int(index) < torch.cuda.device_count() and not ranks.launched()
    return "cpu" if kind != "cuda" else saved if is_here else "auto"


def _may_have_masks(folder: Path | None, saved: RunRecord | None) -> bool:
    """A run goes on as it began, though its env has since come to give action masks."""
    if folder is None or saved is None or saved.env is None:
        return True
    if "info_keys" in saved.env.options:
        return masks.KEY in saved.env.options["info_keys"]
    return not (folder / POLICY).exists() or policies.needs_masks(folder / POLICY)


def _convolves_much(agent: Learner) -> bool:
    layers = [each for each in agent.policy.modules() if isinstance(each, _ConvNd)]
    return sum(layer.weight.numel() for layer in layers) >= _LARGE_CONVOLUTIONS


def _spare_cores(options: dict[str, Any]) -> int:
    """The cores that local actors and the machine's other ranks leave to this learner."""
    return max(resources.own_cores() - (0 if options["on_ray"] else options["actors"]), 1)
