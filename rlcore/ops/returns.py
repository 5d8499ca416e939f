"""Returns and advantages. Row t is one transition, and a column may hold several episodes."""

import torch
from torch import Tensor


def gae(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    lam: float,
) -> Tensor:
    """Generalised advantages: A[t] = delta[t] + gamma lam A[t+1], all shaped [T, ...].

    `next_value` is that of the true successor. Termination drops it, and either kind of end stops
    the trace. The value target is A + value.
    """
    terminated = terminated.bool()
    delta = reward + gamma * next_value.masked_fill(terminated, 0) - value
    carry = torch.full_like(delta, gamma * lam).masked_fill(terminated | truncated.bool(), 0)
    return _trace(delta, carry)


def vtrace(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    log_rho: Tensor,
    *,
    gamma: float,
    lam: float = 1.0,
    rho_bar: float = 1.0,
    c_bar: float = 1.0,
    pg_rho_bar: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Value targets and policy-gradient advantages from another policy's steps, all [T, ...].

    `log_rho` is log pi - log mu of the actions taken. The ratios are cut at `rho_bar` in the
    errors, `c_bar` in the trace and `pg_rho_bar` in the advantages. Episodes end as in `gae`.
    """
    rho, terminated = log_rho.exp(), terminated.bool()
    ended, next_value = terminated | truncated.bool(), next_value.masked_fill(terminated, 0)
    delta = rho.clamp(max=rho_bar) * (reward + gamma * next_value - value)
    targets = value + _trace(delta, (gamma * lam * rho.clamp(max=c_bar)).masked_fill(ended, 0))
    following = torch.where(ended, next_value, torch.cat([targets[1:], next_value[-1:]]))
    return targets, rho.clamp(max=pg_rho_bar) * (reward + gamma * following - value)


def discounted_returns(
    reward: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    next_value: Tensor | None = None,
) -> Tensor:
    """G[t] = reward[t] + gamma G[t+1] within each episode, all shaped [T, ...].

    A truncated step and the last row bootstrap from `next_value`, or from 0 without it.
    """
    zero = torch.zeros_like(reward)
    cut = torch.cat([truncated[:-1].bool(), torch.ones_like(truncated[-1:], dtype=torch.bool)])
    bootstrap = zero if next_value is None else next_value.masked_fill(~cut, 0)
    return gae(reward, zero, bootstrap, terminated, truncated, gamma=gamma, lam=1.0)


def _trace(delta: Tensor, carry: Tensor) -> Tensor:
    """x[t] = delta[t] + carry[t] x[t+1], by doubling how far ahead each row has summed."""
    span = 1
    while span < len(delta):
        summed = torch.addcmul(delta[:-span], carry[:-span], delta[span:])
        delta = torch.cat([summed, delta[-span:]])
        carry = torch.cat([carry[:-span] * carry[span:], carry[-span:]])
        span *= 2
    return delta
