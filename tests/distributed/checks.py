"""What must hold of the replay of a run on Numbered envs, whatever happened to its actors."""

import contextlib

import numpy as np

from rlcore import loop


class Watch:
    """A stage that finds the run's other parts, and calls `each` with the context and itself."""

    def __init__(self, each=lambda ctx, watch: None):
        self.each = each

    def running(self, ctx, stages):
        (self.gather,) = (stage for stage in stages if type(stage).__name__ == "Gather")
        (learn,) = (stage for stage in stages if isinstance(stage, loop.Learn))
        self.buffer, self.learner, self.ctx = self.gather._buffer, learn.learner, ctx
        return contextlib.nullcontext()

    def __call__(self, ctx):
        self.each(ctx, self)


def envs_with_sound_steps(buffer):
    """How many envs wrote to it, once every step is known to be whole, unique and in order."""
    steps = []
    for episode in buffer.episodes(partial=True):
        assert (episode.obs == episode.obs[:, :1]).all(), "a torn observation"
        np.testing.assert_array_equal(episode.next_obs, episode.obs + np.array([0, 0, 1]))
        np.testing.assert_array_equal(episode.reward, episode.next_obs[:, 0, 2])
        np.testing.assert_array_equal(episode.terminated, episode.reward == 11)
        steps += map(tuple, episode.obs[:, 0])
    assert len(set(steps)) == len(steps) == len(buffer), "a duplicated step"
    return len({name for name, *_ in steps})
