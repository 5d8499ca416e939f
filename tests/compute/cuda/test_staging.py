import numpy as np
import pytest
import torch

from rlcore.compute.cuda.staging import Staging
from tests.compute.cuda.simulated import Event, Simulated


def seen_by_kernels(cuda):
    """Upload 1, 2, 3, ... in arrays that grow now and then, each read by a late kernel."""
    staging, seen, results = Staging(cuda), [], []
    for number in range(1, 40):
        given = {
            "image": np.full((number // 9 * 99 + 1, 3), number, np.uint8),
            "more": (np.float32([number]),),
        }
        if number % 3 == 0:
            given = staging.lend(given)
            given["image"][:] = given["more"][0][:] = number
        staged, output = staging.upload(given), torch.zeros(1)
        cuda.launch(
            lambda s=staged: seen.append({*s["image"].flatten().tolist(), s["more"][0].item()})
        )
        cuda.launch(lambda s=staged, o=output: o.copy_(s["more"][0]))
        results.append(staging.download(output))
    return [result().item() for result in results], seen


EXPECTED = list(range(1, 40)), [{number} for number in range(1, 40)]


@pytest.mark.parametrize("seed", range(20))
def test_every_kernel_sees_its_own_upload_however_the_streams_interleave(seed):
    assert seen_by_kernels(Simulated(seed)) == EXPECTED


@pytest.mark.parametrize("dropped", ["the host's wait", "the copy's wait", "the kernel's wait"])
def test_each_wait_is_needed(dropped):
    class Lax(Simulated):
        def finish(self, event):
            if dropped != "the host's wait" or not getattr(event, "side", False):
                super().finish(event)

        def mark(self, *, side=False):
            event = super().mark(side=side)
            event.side = side
            return event

        def wait(self, event, *, side=False):
            if dropped != ("the copy's wait" if side else "the kernel's wait"):
                super().wait(event, side=side)

    assert any(seen_by_kernels(Lax(seed)) != EXPECTED for seed in range(20))


def test_a_copy_crosses_while_the_update_before_it_is_still_queued():
    cuda = Simulated(0)
    staging, busy = Staging(cuda), Event()
    staging.upload(np.zeros(9))
    staging.upload(np.zeros(9))
    staging.upload(np.zeros(9))
    cuda.launch(busy)
    staged = staging.upload(np.ones(9))
    while cuda.advance():
        pass
    assert staged.tolist() == [1] * 9


def test_arrays_cross_in_one_copy_in_their_own_dtypes():
    cuda = Simulated()
    given = (
        np.ones((8, 32), np.uint8),
        np.arange(4)[::-1],
        np.array(True),
        np.zeros((0, 3)),
        torch.ones(2),
    )
    staged = Staging(cuda).upload(given)
    assert cuda.copies == [(True, 4 * 256)]
    for tensor, array in zip(staged, given, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), np.asarray(array), strict=True)


def test_lent_arrays_may_come_back_in_another_order():
    staging = Staging(Simulated())
    first, second = staging.lend((np.zeros(3), np.zeros(3)))
    first[:], second[:] = 1, 2
    assert [x.tolist() for x in staging.upload((second, first))] == [[2] * 3, [1] * 3]
