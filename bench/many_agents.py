"""The rows of `reproduce` on PettingZoo envs. Every setting that is not given is the default."""

import importlib
import time

import rlcore

GAMES = 400


def factory(name):
    module, _, function = name.partition(":")
    return getattr(importlib.import_module(module), function)


def together(name, steps, **env_kwargs):
    """The return per agent, over 200 fresh episodes."""

    def row(seed, **settings):
        env = factory(f"mpe2.{name}:parallel_env")
        options = {"steps": steps, "seed": seed, "quiet": True, "env_kwargs": env_kwargs}
        run = rlcore.train("ppo", env, **options | settings)
        with rlcore.make(env, 20, env_kwargs=env_kwargs) as envs:
            return run, rlcore.evaluate(run.policy, envs, 200, seed=1000 + seed).mean

    return row


def by_self_play(name, measure, steps=10**9, seconds=None):
    """Against a random player, in 400 games from each seat."""

    def row(seed, **settings):
        env, start = factory(f"pettingzoo.classic.{name}:env"), time.monotonic()

        def stop_in_time(ctx):
            if seconds and time.monotonic() - start >= seconds:
                ctx.finish()

        options = {"steps": steps, "seed": seed, "quiet": True, "callbacks": stop_in_time}
        run = rlcore.train("ppo", env, **options | settings)
        with rlcore.make(env, 20) as envs:
            result = rlcore.evaluate(run.policy, envs, 2 * GAMES, seed=1000 + seed)
            return run, measure(result.info_means, envs.agents.names)

    return row


def most_losses(shares, seats):
    return GAMES * max(shares[f"losses as {seat}"] for seat in seats)


def percent_won(shares, seats):
    return 100 * shares["wins"]


SPREAD = "simple_spread_v4"
ROWS = [
    (
        "MAPPO",
        "simple_spread, continuous",
        -19.8,
        3,
        together(SPREAD, 250_000, continuous_actions=True),
    ),
    ("MAPPO", "simple_spread, discrete", -22.0, 3, together(SPREAD, 200_000)),
    ("MAPPO", "simple_speaker_listener", -15.0, 3, together("simple_speaker_listener_v4", 300_000)),
    (
        "PPO, self-play",
        "Tic-tac-toe, losses of 400 in the worse seat",
        2,
        3,
        by_self_play("tictactoe_v3", most_losses, 400_000),
    ),
    (
        "PPO, self-play",
        "Connect Four, % won",
        98.0,
        3,
        by_self_play("connect_four_v3", percent_won, seconds=295),
    ),
]
