from rlcore.envs.config import PoolConfig
from rlcore.envs.making import pool_with_masks


def make_for_training(env, num_envs, seed=None, **options):
    return pool_with_masks(PoolConfig.of(env, num_envs, **options), seed)
