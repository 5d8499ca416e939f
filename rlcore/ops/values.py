"""Targets and losses for action values."""

import torch
from torch import Tensor


def value_rescale(x: Tensor, eps: float = 1e-3) -> Tensor:
    """Squash returns: sign(x) (sqrt(|x| + 1) - 1) + eps x. Any shape; see `value_unscale`."""
    return x / ((x.abs() + 1).sqrt() + 1) + eps * x


def value_unscale(y: Tensor, eps: float = 1e-3) -> Tensor:
    """The inverse of `value_rescale`, in a form that does not cancel near 0."""
    slope = 1 + 2 * eps
    root = 2 * y / (slope + (slope**2 + 4 * eps * y.abs()).sqrt())
    return root * (root.abs() + 2)


def sequence_td(
    q_online: Tensor,
    q_target: Tensor,
    action: Tensor,
    reward: Tensor,
    length: Tensor,
    terminal: Tensor,
    *,
    n_step: int,
    gamma: float,
    eps: float | None = None,
    burn_in: int = 0,
    allowed: Tensor | None = None,
) -> Tensor:
    """n-step double-Q errors, target less value, shaped [L - burn_in, B] and 0 past `length`.

    The values are [L + 1, B, actions], and `action` and `reward` [L, B]. `length` [B] counts the
    real steps, at whose end the windows shorten, and `terminal` [B] says that the last of them
    terminated. With `eps` the values are those of `value_rescale`. `allowed`, bools shaped as the
    values, restricts the action that is bootstrapped from. No gradient goes through the target.
    """
    steps = len(reward)
    time = torch.arange(steps, device=reward.device)[:, None]
    real = time < length
    with torch.no_grad():
        ranking = q_online if allowed is None else q_online.masked_fill(~allowed, -torch.inf)
        value = q_target.gather(2, ranking.argmax(2, keepdim=True))[..., 0]
        end = torch.minimum(time + n_step, length.long())
        later = value.gather(0, end).masked_fill(terminal.bool() & (end == length), 0)
        later = later if eps is None else value_unscale(later, eps)
        target = gamma ** (end - time).clamp(min=0).to(later.dtype) * later
        reward = reward.masked_fill(~real, 0)
        for ahead in range(min(n_step, steps)):
            target[: steps - ahead] += gamma**ahead * reward[ahead:]
        target = target if eps is None else value_rescale(target, eps)
    taken = q_online[:-1].gather(2, action.long().masked_fill(~real, 0)[..., None])[..., 0]
    return (target - taken).masked_fill(~real, 0)[burn_in:]


def margin_loss(q: Tensor, action: Tensor, is_expert: Tensor, *, margin: float | Tensor) -> Tensor:
    """How far an expert's action is from leading all others by `margin`; 0 on other steps.

    `q` is [..., actions], and the rest and the result are [...].
    """
    index = action.long()[..., None]
    rivals = q + margin * torch.ones_like(q).scatter(-1, index, 0.0)
    return (rivals.amax(-1) - q.gather(-1, index)[..., 0]).masked_fill(~is_expert.bool(), 0)


def categorical_projection(
    next_probs: Tensor,
    reward: Tensor,
    discount: Tensor,
    *,
    v_min: float,
    v_max: float,
    n_atoms: int | None = None,
) -> Tensor:
    """The distribution of reward + discount z, moved onto the evenly spaced atoms z.

    `next_probs` and the result are [B, atoms], and the others [B]. Mass between two atoms is shared
    by nearness, and mass beyond the ends goes to them.
    """
    atoms = next_probs.shape[-1]
    if n_atoms not in (None, atoms):
        raise ValueError(f"n_atoms is {n_atoms}, but next_probs has {atoms}")
    gap = (v_max - v_min) / (atoms - 1)
    support = v_min + gap * torch.arange(atoms, dtype=next_probs.dtype, device=next_probs.device)
    moved = reward[:, None] + discount[:, None] * support
    place = ((moved - v_min) / gap).to(next_probs.dtype).clamp(0, atoms - 1)
    below = place.floor().nan_to_num().clamp(max=atoms - 2)
    upper = next_probs * (place - below)
    projected = torch.zeros_like(next_probs).scatter_add(1, below.long(), next_probs - upper)
    return projected.scatter_add(1, below.long() + 1, upper)
