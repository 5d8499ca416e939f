import pytest
import torch
from torch import distributions

from rlcore.policies import Categorical, Gaussian, SquashedGaussian


def test_a_categorical_is_torchs_over_the_allowed_actions():
    logits, mask = (
        torch.tensor([[9.0, 0.5, -1, 0, 9]]).expand(1000, 5),
        torch.tensor([[0, 1, 1, 1, 0]]),
    )
    ours, exact = Categorical(logits, mask), distributions.Categorical(logits=logits[:, 1:4])
    drawn = ours.sample(torch.linspace(1e-30, 1 - 2**-24, 1000))
    assert drawn.bincount(minlength=5).tolist() == pytest.approx(
        [0, *(1000 * exact.probs[0]).tolist(), 0], abs=1.5
    )
    assert set(drawn.tolist()) == {1, 2, 3}
    torch.testing.assert_close(ours.log_prob(drawn), exact.log_prob(drawn - 1))
    torch.testing.assert_close((ours.entropy(), ours.mode()), (exact.entropy(), exact.mode + 1))


def test_the_gaussians_are_torchs():
    mean, log_std, noise = torch.rand(3, 50, 2, dtype=torch.float64) - 0.5
    exact = distributions.Independent(distributions.Normal(mean, log_std.exp()), 1)
    ours, drawn = Gaussian(mean, log_std), mean + log_std.exp() * noise
    torch.testing.assert_close(
        (ours.sample(noise), ours.mode(), ours.log_prob(drawn), ours.entropy()),
        (drawn, mean, exact.log_prob(drawn), exact.entropy()),
    )
    squashed = SquashedGaussian(mean, log_std)
    log_prob = distributions.TransformedDistribution(exact, distributions.TanhTransform()).log_prob(
        drawn.tanh()
    )
    torch.testing.assert_close(squashed.sample_with_log_prob(noise), (drawn.tanh(), log_prob))
    torch.testing.assert_close(squashed.log_prob(squashed.sample(noise)), log_prob)
