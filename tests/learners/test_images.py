import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlcore
from rlcore import tasks
from tests.learners.helpers import build, trained
from tests.toys import Spot


def prepared(image, **settings):
    spec = rlcore.Spec(spaces.Box(0, 255, image.shape, np.uint8), spaces.Discrete(2))
    return build(rlcore.DQN, spec, settings).policy.inputs(torch.from_numpy(image[None]))[0]


@pytest.mark.parametrize(
    ("shape", "settings", "arrange"),
    [
        ((5, 6, 3), {}, lambda x: x.transpose(2, 0, 1) / 255),
        ((4, 5, 6), {}, lambda x: x / 255),
        ((5, 6), {"pixel_scale": 2}, lambda x: x[None] / 2),
        ((5, 6, 3), {"channels": "first"}, lambda x: x / 255),
        ((2, 2, 9), {"channels": "last"}, lambda x: x.transpose(2, 0, 1) / 255),
        ((2, 5, 6, 3), {}, lambda x: np.concatenate(x.transpose(0, 3, 1, 2)) / 255),
    ],
)
def test_pixels_are_scaled_and_get_their_channels_first(shape, settings, arrange):
    image = np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)
    np.testing.assert_allclose(prepared(image, **settings), arrange(image), rtol=1e-6)


def test_categories_are_one_hot_and_one_too_many_is_refused(make):
    image = np.zeros((3, 3, 2), np.uint8)
    image[1, 2] = 2, 1
    coded = prepared(image, categories=(3, 2))
    assert (coded[:, 1, 2].tolist(), coded[:, 0, 0].tolist()) == ([0, 0, 1, 0, 1], [1, 0, 0, 1, 0])
    with pytest.raises(ValueError, match="a count for each of the 2 channels"):
        prepared(image, categories=(3,))
    envs = make(lambda: Spot((3, 3, 2), 2), workers=0)
    with pytest.raises(ValueError, match="channel 1 of an image has the value 2"):
        rlcore.evaluate(build(rlcore.DQN, envs.spec, {"categories": (3, 2)}).policy, envs)


@pytest.mark.parametrize(
    ("shape", "convolutions"), [((5, 5, 3), 0), ((12, 12, 3), 2), ((36, 36), 3)]
)
def test_the_outermost_rows_of_a_picture_are_seen(shape, convolutions):
    run, _ = trained(
        rlcore.PPO, lambda: Spot(shape), steps=2500, horizon=16, epochs=3, batch_size=64, lr=1e-3
    )
    assert sum(isinstance(m, torch.nn.Conv2d) for m in run.policy.modules()) == convolutions
    assert run.score == 1


def test_atari_clips_what_is_learned_from_and_reports_the_true_score(make):
    envs = make(lambda: tasks.atari("SpaceInvaders"), workers=0, seed=0)
    config = rlcore.DQN.Config(hidden=(32,), frame_stack=4, n_step=1, epsilon_end=0.5, batch_size=4)
    learner = rlcore.DQN(envs.spec, config, seed=0)
    buffer = rlcore.ReplayBuffer(3000, envs.spec, **learner.replay_settings(), seed=0)
    (score,) = rlcore.Collector(learner.policy, envs, buffer).collect(episodes=1).returns
    (episode,) = buffer.episodes()
    assert set(episode.reward) == {0, 1}
    assert score >= 5 * episode.reward.sum()

    batch, first = buffer.sample(4), learner.policy.network.encoder.coders[0][0].weight.clone()
    assert (batch.obs.shape, batch.obs.dtype) == ((4, 4, 84, 84), np.uint8)
    learner.update(batch)
    assert not torch.equal(first, learner.policy.network.encoder.coders[0][0].weight)


def test_the_atari_preset_trains(capsys):
    class EnoughError(Exception):
        pass

    def stop(ctx):
        # Before the final score, whose 100 games would take minutes.
        if ctx.updates:
            raise EnoughError

    with pytest.raises(EnoughError):
        rlcore.train("dqn", tasks.atari, num_envs=2, capacity=1000, warm_up=20, callbacks=[stop])
    first_line = capsys.readouterr().err.splitlines()[0]
    assert "with its preset" in first_line
    assert first_line.endswith("images with channels first, scaled to their range")
