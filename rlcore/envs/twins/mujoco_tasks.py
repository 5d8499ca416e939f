"""Each of Gymnasium's v5 tasks, described from the attributes of its Python env."""

import functools
from collections.abc import Callable
from typing import Any

from rlcore.base import checks
from rlcore.envs.twins.mujoco_task import Bound, Cost, Goal, Kind, Reading, Spans, Task

_FASTEST_SEEN = 10
_ARM_VELOCITY_NOISE = 0.005


def describe(env: Any) -> Task:
    data, at = env.data, Spans(env.data)
    noise = getattr(env, "_reset_noise_scale", 0)
    task = Task(
        position=at(data.qpos),
        velocity=at(data.qvel),
        control=at(data.ctrl, env.action_space.shape[0]),
        frame_skip=checks.integer("frame_skip", env.frame_skip),
        seconds=env.dt,
        first_position=[float(x) for x in env.init_qpos],
        first_velocity=[float(x) for x in env.init_qvel],
        position_noise=checks.number("reset_noise_scale", noise),
        velocity_noise=noise,
    )
    TASKS[f"{type(env).__module__}:{type(env).__name__}"](task, env, data, at)
    sizes = len(task.first_position), len(task.first_velocity), task.obs_size
    if sizes != (data.qpos.size, data.qvel.size, env.observation_space.shape[0]):
        raise ValueError("its start or its observation does not fit the model")
    return task


def _runner(task: Task, env: Any, data: Any, at: Spans, hidden: int, fastest: Any = None) -> None:
    """Pays for speed along x, and observes all but the first `hidden` positions."""
    skipped = hidden if env._exclude_current_positions_from_observation else 0
    limits = () if fastest is None else (-fastest, fastest)
    task.observation = [Reading(at(data.qpos[skipped:])), Reading(at(data.qvel), *limits)]
    task.tracked = [(at(data.qpos[:1], 1).at, 1)]
    task.speed_weight = getattr(env, "_forward_reward_weight", 0)
    task.action_weight = env._ctrl_cost_weight
    task.healthy_reward = getattr(env, "_healthy_reward", 0)
    task.ends_when_unhealthy = bool(getattr(env, "_terminate_when_unhealthy", False))


def _half_cheetah(task: Task, env: Any, data: Any, at: Spans) -> None:
    _runner(task, env, data, at, 1)
    task.normal_velocity = True


def _walker(task: Task, env: Any, data: Any, at: Spans) -> None:
    _runner(task, env, data, at, 1, _FASTEST_SEEN)
    task.health = [
        Bound(at(data.qpos[1:2], 1), *_pair(env._healthy_z_range)),
        Bound(at(data.qpos[2:3], 1), *_pair(env._healthy_angle_range)),
    ]


def _hopper(task: Task, env: Any, data: Any, at: Spans) -> None:
    _walker(task, env, data, at)
    state = (Bound(at(x), *_pair(env._healthy_state_range)) for x in (data.qpos[2:], data.qvel))
    task.health = [*task.health, *state]


def _ant(task: Task, env: Any, data: Any, at: Spans) -> None:
    _runner(task, env, data, at, 2)
    task.normal_velocity = task.needs_contact_forces = True
    task.tracked = [(at(data.body(env._main_body).xpos).at, 1)]
    height = Bound(at(data.qpos[2:3], 1), *_pair(env._healthy_z_range), closed=True)
    task.health = [Bound(at(data.qpos)), Bound(at(data.qvel)), height]
    limits = _pair(env._contact_force_range)
    task.costs = [Cost(Reading(at(data.cfrc_ext), *limits), env._contact_cost_weight)]
    if env._include_cfrc_ext_in_observation:
        task.observation.append(Reading(at(data.cfrc_ext[1:]), *limits))


def _body(task: Task, env: Any, data: Any, at: Spans, weight: float, limits: Any) -> None:
    """What the two humanoids share."""
    _runner(task, env, data, at, 2)
    task.needs_contact_forces, task.action_weight = True, 0
    for name, first in (("cinert", 1), ("cvel", 1), ("qfrc_actuator", 6), ("cfrc_ext", 1)):
        if getattr(env, f"_include_{name}_in_observation") is True:
            task.observation.append(Reading(at(getattr(data, name)[first:])))
    task.costs = [
        Cost(Reading(task.control), env._ctrl_cost_weight),
        Cost(Reading(at(data.cfrc_ext)), weight, *_pair(limits)),
    ]


def _humanoid(task: Task, env: Any, data: Any, at: Spans) -> None:
    _body(task, env, data, at, env._contact_cost_weight, env._contact_cost_range)
    masses = env.model.body_mass
    task.tracked = [(at(place).at, mass) for place, mass in zip(data.xipos, masses, strict=True)]
    task.tracked_divisor = masses.sum()
    task.health = [Bound(at(data.qpos[2:3], 1), *_pair(env._healthy_z_range))]


def _humanoid_standup(task: Task, env: Any, data: Any, at: Spans) -> None:
    _body(task, env, data, at, env._impact_cost_weight, env._impact_cost_range)
    # Gymnasium takes uph_cost_weight, and does not use it.
    task.tracked, task.tracked_divisor = [(at(data.qpos[2:3], 1).at, 1)], env.model.opt.timestep
    task.position_weight = task.healthy_reward = 1


def _inverted_pendulum(task: Task, env: Any, data: Any, at: Spans) -> None:
    task.observation = [Reading(task.position), Reading(task.velocity)]
    angle = Bound(at(data.qpos[1:2], 1), -0.2, 0.2, closed=True)
    task.health, task.healthy_reward = [Bound(task.position), Bound(task.velocity), angle], 1


def _inverted_double_pendulum(task: Task, env: Any, data: Any, at: Spans) -> None:
    task.normal_velocity, angles, tip = True, at(data.qpos[1:]), data.site_xpos[0]
    task.observation = [
        Reading(at(data.qpos[:1])),
        Reading(angles, kind=Kind.SINE),
        Reading(angles, kind=Kind.COSINE),
        Reading(task.velocity, -_FASTEST_SEEN, _FASTEST_SEEN),
        Reading(at(data.qfrc_constraint[:1]), -_FASTEST_SEEN, _FASTEST_SEEN),
    ]
    task.health, task.healthy_reward = [Bound(at(tip[2:]), low=1)], env._healthy_reward
    task.costs = [
        Cost(Reading(at(tip[:1])), 0.01),
        Cost(Reading(at(tip[2:])), 1, centre=2),
        Cost(Reading(at(data.qvel[1:2], 1)), 1e-3),
        Cost(Reading(at(data.qvel[2:3], 1)), 5e-3),
    ]


def _reacher(task: Task, env: Any, data: Any, at: Spans) -> None:
    task.position_noise, task.velocity_noise = 0.1, _ARM_VELOCITY_NOISE
    task.goal = [Goal(at(data.qpos[-2:], 2).at, -0.2, 0.2, -0.2, 0.2, most_norm=0.2)]
    task.still_joints, task.action_weight = 2, env._reward_control_weight
    task.observation = [
        Reading(at(data.qpos[:2]), kind=Kind.COSINE),
        Reading(at(data.qpos[:2]), kind=Kind.SINE),
        Reading(at(data.qpos[2:])),
        Reading(at(data.qvel[:2])),
        _between(data, at, "fingertip", "target", 2),
    ]
    gap = _between(data, at, "fingertip", "target")
    task.costs = [Cost(gap, env._reward_dist_weight, root=True)]


def _pusher(task: Task, env: Any, data: Any, at: Spans) -> None:
    task.draws_position, task.velocity_noise = False, _ARM_VELOCITY_NOISE
    task.goal = [Goal(at(data.qpos[-4:-2], 2).at, -0.3, 0, -0.2, 0.2, least_norm=0.17)]
    task.first_position[-2:] = 0, 0
    task.still_joints, task.action_weight = 4, env._reward_control_weight
    places = (data.body(name).xpos for name in ("tips_arm", "object", "goal"))
    task.observation = [Reading(at(x)) for x in (data.qpos[:7], data.qvel[:7], *places)]
    task.costs = [
        Cost(_between(data, at, "object", "goal"), env._reward_dist_weight, root=True),
        Cost(_between(data, at, "object", "tips_arm"), env._reward_near_weight, root=True),
    ]


def _between(data: Any, at: Spans, body: str, other: str, axes: int = 3) -> Reading:
    first, second = (at(data.body(name).xpos[:axes]) for name in (body, other))
    return Reading(first, kind=Kind.DIFFERENCE, other=second.at)


def _pair(bounds: Any) -> tuple[float, float]:
    low, high = bounds
    return float(low), float(high)


_BY_CLASS: dict[str, Callable[[Task, Any, Any, Spans], None]] = {
    "ant_v5:AntEnv": _ant,
    "half_cheetah_v5:HalfCheetahEnv": _half_cheetah,
    "hopper_v5:HopperEnv": _hopper,
    "humanoid_v5:HumanoidEnv": _humanoid,
    "humanoidstandup_v5:HumanoidStandupEnv": _humanoid_standup,
    "inverted_double_pendulum_v5:InvertedDoublePendulumEnv": _inverted_double_pendulum,
    "inverted_pendulum_v5:InvertedPendulumEnv": _inverted_pendulum,
    "pusher_v5:PusherEnv": _pusher,
    "reacher_v5:ReacherEnv": _reacher,
    "swimmer_v5:SwimmerEnv": functools.partial(_runner, hidden=2),
    "walker2d_v5:Walker2dEnv": _walker,
}
TASKS = {f"gymnasium.envs.mujoco.{name}": fill for name, fill in _BY_CLASS.items()}
"""By entry point, what fills in a task."""
