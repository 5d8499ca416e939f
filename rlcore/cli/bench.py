"""`rlcore bench`."""

import dataclasses
import itertools
import time

import tyro

from rlcore.base import checks, resources
from rlcore.cli.common import json_object, parse, stdout_kept_clear
from rlcore.collect.choosing import chooser
from rlcore.envs import Pool, make

# A setting with fewer envs or workers is named the best unless another beats it by this much.
_WORTHWHILE = 1.05


@dataclasses.dataclass
class Arguments:
    """Time an env under random actions across worker and env counts, and name the best setting."""

    env: tyro.conf.Positional[str]
    """A Gymnasium id, module:factory, or a C++ file."""
    num_envs: tuple[int, ...] = ()
    """The env counts to try; by default 1, 8 and 32 per core, or more for a cheap native env."""
    workers: tuple[int, ...] = ()
    """The worker counts to try; by default 0, and half, once and twice the usable cores."""
    seconds: float = 1.0
    """Spent timing each setting."""
    env_kwargs: str = "{}"
    """Keywords for the env, as a JSON object."""


def main(args: list[str]) -> None:
    parsed = parse(Arguments, args, "bench")
    checks.positive("--seconds", parsed.seconds)
    kwargs = json_object("--env-kwargs", parsed.env_kwargs)
    cores = resources.usable_cores()
    with stdout_kept_clear(), make(parsed.env, workers=0, env_kwargs=kwargs) as probe:
        per_core = (8, 128, 2048) if probe.is_cheap else (1, 8, 32)
    env_counts = sorted(set(parsed.num_envs or (cores * count for count in per_core)))
    worker_counts = sorted(set(parsed.workers or (0, cores // 2, cores, 2 * cores)))
    settings = [(n, w) for n, w in itertools.product(env_counts, worker_counts) if w <= n]
    if not settings:
        raise ValueError("every worker count is above every env count; each worker needs an env")

    print(f"{'envs':>8}{'workers':>9}{'steps/s':>15}")
    best, best_rate = settings[0], 0.0
    for num_envs, workers in settings:
        with (
            stdout_kept_clear(),
            make(parsed.env, num_envs, seed=0, workers=workers, env_kwargs=kwargs) as envs,
        ):
            rate = _steps_per_second(envs, parsed.seconds)
        print(f"{num_envs:>8}{workers:>9}{rate:>15,.0f}")
        if rate > best_rate * _WORTHWHILE:
            best, best_rate = (num_envs, workers), rate
    print(f"best: --num-envs {best[0]} --workers {best[1]} ({best_rate:,.0f} steps/s)")


def _steps_per_second(envs: Pool, seconds: float) -> float:
    step, choose = envs.reset(), chooser(None, envs, 0)
    drawn = itertools.cycle([choose(step) for _ in range(64)])
    # A game may refuse a move that was legal only at its start.
    upcoming = choose if envs.agents else lambda _: next(drawn)
    # The first step pays for what an env loads lazily.
    step = envs.step(upcoming(step))
    start, rounds = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        step = envs.step(upcoming(step))
        rounds += 1
    return rounds * envs.num_envs / elapsed
