"""Spreads one seed into streams that share nothing."""

import zlib
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from rlcore.base import checks

Seed: TypeAlias = int | Iterable[int | None] | None

# Many envs pass their seed on to a generator or a C library that takes no more.
_ENV_SEED_LIMIT = 2**31


def derive(seed: int | None, purpose: str) -> int:
    """A 64-bit seed for one purpose. None gives a fresh one each time."""
    entropy = None if seed is None else checks.integer("seed", seed, 0)
    sequence = np.random.SeedSequence(entropy, spawn_key=(zlib.crc32(purpose.encode()),))
    return int(sequence.generate_state(1, np.uint64)[0])


def env_seeds(seed: Seed, count: int) -> list[int | None]:
    """One seed per env: a list as it is, and an int as a block that starts at a hash of it."""
    if seed is None:
        return [None] * count
    if not isinstance(seed, Iterable):
        start = derive(seed, "envs")
        return [(start + index) % _ENV_SEED_LIMIT for index in range(count)]
    seeds = [None if each is None else checks.integer("seed", each, 0, 2**64 - 1) for each in seed]
    if len(seeds) != count:
        raise ValueError(f"seed has {len(seeds)} entries, expected one for each of {count} envs")
    return seeds
