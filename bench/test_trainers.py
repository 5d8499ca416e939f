"""Whole processes against the fastest trainers, with their imports and any compiling by XLA."""

import statistics

import pytest

from bench.processes import peer_script, timed

PPO = "ppo CartPole-v1 --steps 100000 --num-envs 16 --horizon 128 --batch-size 256 --epochs 4"
SAC = (
    "sac Pendulum-v1 --steps 10000 --num-envs 1 --horizon 1 --steps-per-update 1 --warm-up 100 "
    "--batch-size 100 --hidden 64 64 --critic plain --policy-delay 1 --n-step 1 --eval-every 0"
)


def compare(note, work, ours, theirs):
    """They take turns. The first of RLtools' runs compiles, which the median leaves out."""
    rounds = [(timed(f"train {ours}"), timed(theirs)) for _ in range(3)]
    mine, other = (statistics.median(each[side][0] for each in rounds) for side in (0, 1))
    note(f"{work}: {mine:.1f} s against {other:.1f} s, {other / mine:.2f}x")
    note(f"  rlcore: {rounds[0][0][1]}; peer: {rounds[0][1][1]}, first in {rounds[0][1][0]:.1f} s")


@pytest.mark.parametrize("seeds", [1, 32])
def test_ppo_against_rejax(seeds, note):
    ours = PPO + f" --seeds {seeds}" * (seeds > 1)
    compare(note, f"{seeds} seeds of PPO, Rejax", ours, peer_script("rejax_ppo.py", seeds))


def test_sac_against_rltools(note):
    compare(note, "SAC on Pendulum, RLtools", SAC, peer_script("rltools_sac.py"))
