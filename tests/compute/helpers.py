"""Runs a function both eagerly and captured."""

import copy

import torch

from rlcore import compute


def call(owner, *inputs):
    return owner.function(owner, *inputs)


class Owner(torch.nn.Module):
    """Whatever a traced function keeps, with the function itself."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function, self.captured = function, compute.OnCpu(call, gradients=True)
        for name, value in attributes.items():
            setattr(self, name, value)

    def replayed(self, *inputs):
        return self.captured(self, inputs, (slice(1),) * len(inputs))

    def eagerly(self, *inputs):
        return self.captured.eagerly(self, inputs, False)


def assert_replays(owner, *batches, status="captured", **tolerances):
    """Each batch is a tuple of inputs. The results and the owner's tensors must stay the same."""
    twin = copy.deepcopy(owner)
    for number, inputs in enumerate(batches):
        results = []
        for run in (owner.replayed, twin.eagerly):
            torch.manual_seed(number)
            results.append(run(*copy.deepcopy(inputs)))
        options = {"rtol": 1e-4, "atol": 1e-4, "equal_nan": True} | tolerances
        torch.testing.assert_close(*results, **options)
        torch.testing.assert_close(owner.state_dict(), twin.state_dict(), **options)
    assert status is None or owner.captured.status == status
