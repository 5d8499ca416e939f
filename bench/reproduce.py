"""Trains on several seeds, with presets and without, and writes the tables of scores in
docs/benchmarks.md.

Arguments choose rows: `make reproduce ARGS="DQN CartPole"` runs those that have every word, and
leaves the others as they are.
"""

import fcntl
import functools
import statistics
import sys
from pathlib import Path

import gymnasium

import rlcore
from bench import many_agents
from bench.doorkey_expert import demonstrations
from rlcore import tasks
from rlcore.envs.config import PoolConfig
from rlcore.envs.making import pool_with_masks
from tests import isolation
from tests.learners.toys import SPACES, Lottery, Mimic, learners_for

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
HEADER = (
    "| Learner | Task | Target | Score by seed | Steps | Seconds |\n|---|---|---|---|---|---|\n"
)
UNTUNED_HEADER = HEADER.replace("Score by seed", "Last policy's score by seed")
BLIND, DOOR_KEY = "CartPole without velocities", "MiniGrid-DoorKey-8x8, % solved"
SMALL = {"steps": 10_000, "hidden": (64, 64)}
SHORT = {
    "ppo": {"steps": 40_000},
    "dqn": SMALL | {"epsilon_steps": 3000},
    "r2d2": SMALL | {"epsilon_steps": 3000, "length": 2, "burn_in": 0},
    "sac": SMALL | {"steps_per_update": 4},
    "td3": SMALL | {"steps_per_update": 4},
}
BITS, MAZE = "Flipping 15 bits, % solved", "PointMaze_UMaze-v3, % solved"


def online(learner, env, **settings):
    def row(seed):
        run = rlcore.train(learner, env, seed=seed, quiet=True, **settings)
        if len(run.evaluation.returns) == 100:
            return run, run.score
        with pool_with_masks(PoolConfig.of(env, 10)) as envs:
            return run, rlcore.evaluate(run.policy, envs, 100, seed=1000 + seed).mean

    return row


def untuned(learner, env, steps):
    """The env is behind a factory, so no preset applies, and no evaluation chooses the policy."""

    def users_env():
        return gymnasium.make(env)

    def row(seed):
        run = rlcore.train(learner, users_env, steps=steps, seed=seed, quiet=True, eval_every=0)
        # A MuJoCo task's episodes are long, and differ little.
        episodes = 20 if env.endswith("-v5") else 100
        with rlcore.make(env, 10) as envs:
            return run, rlcore.evaluate(run.last_policy, envs, episodes, seed=1000 + seed).mean

    return row


def door_key(learner):
    def row(seed):
        demos = demonstrations(100) if learner == "r2d3" else None
        run = rlcore.train(learner, tasks.minigrid, seed=seed, quiet=True, demos=demos)
        with rlcore.make(tasks.minigrid, 10) as envs:
            returns = rlcore.evaluate(run.policy, envs, 100, seed=1000 + seed).returns
        return run, 100 * (returns > 0).mean()

    return row


def mimic(learner, space):
    return online(learner, Mimic, env_kwargs={"space": space}, workers=0, **SHORT[learner])


def steps_to_solve(privileged):
    """Evaluation has no noise, and in both cases the policy sees only the cue."""

    def row(seed):
        env, noiseless = (functools.partial(Lottery, noise, privileged) for noise in (10.0, 0.0))
        options = {"eval_env": noiseless, "eval_every": 2048, "eval_episodes": 100, "workers": 0}
        options |= {"critic_only": ("luck",) if privileged else (), "stop_at": 0.99}
        run = rlcore.train("ppo", env, steps=500_000, seed=seed, quiet=True, **options)
        return run, run.steps

    return row


def heavier(steps, from_expert, stop_at=None):
    """With `stop_at`, the result is the steps that it took."""

    def row(seed):
        init = pendulum_expert(seed)[0] if from_expert else None
        options = {"env_kwargs": {"g": 14}, "steps": steps, "init": init}
        options |= {"stop_at": stop_at, "eval_every": 400} if stop_at else {}
        run, score = online("sac", "Pendulum-v1", **options)(seed)
        return run, run.steps if stop_at else score

    return row


def successes(learner, env, failed, **settings):
    """The share of episodes that reach their goal, which are those that pay more than `failed`."""

    def row(seed):
        run = rlcore.train(learner, env, seed=seed, quiet=True, workers=0, **settings)
        with rlcore.make(env, 10, workers=0) as envs:
            returns = rlcore.evaluate(run.policy, envs, 100, seed=1000 + seed).returns
        return run, 100 * (returns > failed).mean()

    return row


@functools.cache
def pendulum_expert(seed):
    return online("sac", "Pendulum-v1")(seed)


def offline(learner, random_episodes):
    """No evaluation has a say in the weights, and the 100 episodes scored are the expert's own."""

    def row(seed):
        with rlcore.make("Pendulum-v1", 100, seed=1000 + seed) as envs:
            episodes = []
            for policy, count in ((pendulum_expert(seed)[0].policy, 100), (None, random_episodes)):
                with rlcore.Collector(policy, envs, explore=False) as collector:
                    episodes = collector.episodes(100)[:count] + episodes
            gamma = rlcore.presets.preset(learner, envs.name).get("gamma", 0.99)
            data = rlcore.datasets.from_episodes(episodes[:100], envs.spec, gamma=gamma)
            run = rlcore.train(learner, data, eval_env=envs, eval_every=0, seed=seed, quiet=True)
        return run, run.score

    return row


# The learner, the task, the score to reach, the number of seeds, and how to run one.
ROWS = [
    *(
        (learner.upper(), env, target, seeds, online(learner, env))
        for learner, env, target, seeds in [
            ("ppo", "CartPole-v1", 475, 5),
            ("ppo", "Acrobot-v1", -95, 5),
            ("ppo", "Pendulum-v1", -200, 5),
            ("dqn", "CartPole-v1", 475, 5),
            ("dqn", "Acrobot-v1", -95, 5),
            ("dqn", "MountainCar-v0", -125, 5),
            ("td3", "Pendulum-v1", -180, 3),
            ("td3vae", "Pendulum-v1", -220, 3),
        ]
    ),
    ("SAC", "Pendulum-v1", -180, 3, pendulum_expert),
    ("BC", "100 episodes of that SAC", "within 15% of it", 3, offline("bc", 0)),
    ("IQL", "50 of that SAC, 50 random", "within 15% of it", 3, offline("iql", 50)),
    ("BC", "50 of that SAC, 50 random", "below IQL", 3, offline("bc", 50)),
    ("DQN, C51", "CartPole-v1", 475, 3, online("dqn", "CartPole-v1", atoms=51, v_min=0, v_max=100)),
    ("DQN, masks", "Taxi-v4", 7, 3, online("dqn", "Taxi-v4")),
    ("PPO, masks", "Taxi-v4", 7, 3, online("ppo", "Taxi-v4")),
    ("R2D2", BLIND, 450, 3, online("r2d2", tasks.blind_cartpole)),
    ("DQN", BLIND, "", 3, online("dqn", tasks.blind_cartpole, steps=200_000)),
    ("PPO, LSTM", BLIND, 450, 3, online("ppo", tasks.blind_cartpole)),
    ("PPO", BLIND, "", 3, online("ppo", tasks.blind_cartpole, memory=None, hidden=(64, 64))),
    (
        "R2D2",
        "POPGym RepeatPreviousEasy",
        0.9,
        3,
        online("r2d2", "popgym:popgym-RepeatPreviousEasy-v0"),
    ),
    ("R2D3", DOOR_KEY, 80, 3, door_key("r2d3")),
    ("R2D2", DOOR_KEY, "under 30", 3, door_key("r2d2")),
    ("DQN, hindsight", BITS, 90, 3, successes("dqn", tasks.BitFlipping, -15)),
    ("DQN", BITS, "under 10", 3, successes("dqn", tasks.BitFlipping, -15, hindsight=0)),
    ("SAC, hindsight", MAZE, 90, 3, successes("sac", "gymnasium_robotics:PointMaze_UMaze-v3", 0)),
    ("PPO", "Orchard, in C++", "", 3, online("ppo", str(PAGE.parents[1] / "examples/orchard.cpp"))),
    *(
        (learner.upper(), f"Mimic, {space}", 0.95, 3, mimic(learner, space))
        for space in SPACES
        for learner in learners_for(space)
    ),
    ("PPO", "Lottery, steps to solve", "", 3, steps_to_solve(False)),
    ("PPO, critic_only", "Lottery, steps to solve", "fewer", 3, steps_to_solve(True)),
    ("SAC", "Pendulum-v1, g = 14", "", 3, heavier(15_000, False)),
    ("SAC, from g = 10", "Pendulum-v1, g = 14", "as good", 3, heavier(5000, True)),
    ("SAC", "g = 14, steps to -220", "", 3, heavier(20_000, False, -220)),
    ("SAC, from g = 10", "g = 14, steps to -220", "a third", 3, heavier(20_000, True, -220)),
    ("DQN, 2 actors", "CartPole-v1", 475, 3, online("dqn", "CartPole-v1", actors=2)),
    ("R2D2, 2 actors", BLIND, 450, 3, online("r2d2", tasks.blind_cartpole, actors=2)),
    ("PPO, 2 actors", "CartPole-v1", 475, 3, online("ppo", "CartPole-v1", actors=2)),
    ("DQN, 2 on Ray", "CartPole-v1", 475, 3, online("dqn", "CartPole-v1", actors=2, ray="auto")),
    ("R2D2, 2 on Ray", BLIND, 450, 3, online("r2d2", tasks.blind_cartpole, actors=2, ray="auto")),
]
ROWS += many_agents.ROWS

CAR = "MountainCarContinuous-v0"
UNTUNED_ROWS = [
    (f"{learner.upper()}, untuned", env, target, 3, untuned(learner, env, steps))
    for learner, steps, targets in [
        ("sac", 100_000, {"HalfCheetah-v5": 7700, "Hopper-v5": 1800}),
        ("sac", 100_000, {"Walker2d-v5": 2300, "Ant-v5": 1400}),
        ("sac", 30_000, {CAR: 90, "Pendulum-v1": -160}),
        ("td3", 30_000, {CAR: 90, "Pendulum-v1": -160}),
        ("ppo", 300_000, {CAR: 90, "Pendulum-v1": -180, "MountainCar-v0": -115}),
        ("ppo", 300_000, {"Acrobot-v1": -85, "Swimmer-v5": 40}),
        ("ppo", 1_000_000, {"LunarLander-v3": 250, "Hopper-v5": 2600}),
        ("ppo", 1_000_000, {"Walker2d-v5": 3000, "HalfCheetah-v5": 4000}),
        ("dqn", 200_000, {"MountainCar-v0": -120, "Acrobot-v1": -85}),
        ("dqn", 200_000, {"LunarLander-v3": 220, "CartPole-v1": 475}),
    ]
    for env, target in targets.items()
]


def measure(learner, task, target, seeds, row):
    runs, scores = zip(*map(row, range(seeds)), strict=True)
    shown = ", ".join(
        f"{score:.{2 if isinstance(target, float) or 'axi' in task or 'Orch' in task else 0}f}"
        for score in scores
    )
    seconds = statistics.median(run.seconds for run in runs)
    return f"| {learner} | {task} | {target} | {shown} | {runs[0].steps:,} | {seconds:.1f} |\n"


def write(line):
    """Put the line in its table, whose rows keep their order here."""
    header, rows = (UNTUNED_HEADER, UNTUNED_ROWS) if ", untuned |" in line else (HEADER, ROWS)
    with open(PAGE, "r+") as page:
        fcntl.flock(page, fcntl.LOCK_EX)
        before, _, rest = page.read().partition(header)
        table, gap, after = rest.partition("\n\n")
        lines = [line, *(f"{old}\n" for old in table.splitlines())]
        kept = (next((x for x in lines if x.startswith(f"| {a} | {b} |")), "") for a, b, *_ in rows)
        page.seek(0)
        page.write(before + header + "".join(kept) + gap[1:] + after)
        page.truncate()


def main(words):
    chosen = [
        row
        for row in UNTUNED_ROWS + ROWS
        if all(word.lower() in " ".join(row[:2]).lower() for word in words)
    ]
    on_ray = [row for row in chosen if "Ray" in row[0]]
    for row in chosen:
        if row not in on_ray:
            print(line := measure(*row), end="", flush=True)
            write(line)
    if on_ray and not isolation.is_private():
        isolation.run_privately(["-m", "bench.reproduce", *words, "Ray"], check=True)
    elif on_ray:
        with isolation.cluster(2):
            for row in on_ray:
                print(line := measure(*row), end="", flush=True)
                write(line)


if __name__ == "__main__":
    main(sys.argv[1:])
