"""Trains each preset on several seeds and prints the table of scores in docs/benchmarks.md.

Arguments choose rows: `make reproduce ARGS="dqn CartPole"` runs those that have every word.
"""

import statistics
import sys

import rlcore

# The learner, the env, the score to reach, and the number of seeds.
ROWS = [
    ("ppo", "CartPole-v1", 475, 5),
    ("ppo", "Acrobot-v1", -95, 5),
    ("ppo", "Pendulum-v1", -200, 5),
    ("dqn", "CartPole-v1", 475, 5),
    ("dqn", "Acrobot-v1", -95, 5),
    ("dqn", "MountainCar-v0", -125, 5),
    ("sac", "Pendulum-v1", -180, 3),
    ("ppo", "LunarLander-v3", 200, 3),
    ("ppo", "Hopper-v5", 2000, 3),
]

print("| Learner | Env | Target | Score by seed | Steps | Seconds |\n|---|---|---|---|---|---|")
for learner, env, target, seeds in ROWS:
    if all(word in f"{learner} {env}" for word in sys.argv[1:]):
        runs = [rlcore.train(learner, env, seed=seed, quiet=True) for seed in range(seeds)]
        scores = ", ".join(f"{run.score:.0f}" for run in runs)
        seconds = statistics.median(run.seconds for run in runs)
        print(
            f"| {learner.upper()} | {env} | {target} | {scores} "
            f"| {runs[0].steps:,} | {seconds:.1f} |",
            flush=True,
        )
