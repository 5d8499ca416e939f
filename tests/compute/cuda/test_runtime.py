"""The order of rlcore's own calls of torch.cuda, against a record of them in its place."""

import contextlib
import types
import weakref

import pytest
import torch

from rlcore.compute import OnCuda, ranks
from rlcore.compute.cuda import runtime
from rlcore.training import train
from tests.compute.cuda.simulated import Simulated
from tests.training import helpers


@pytest.fixture
def cuda(monkeypatch):
    """Notes each GPU that would get a context, the current stream, and what happens in order."""
    state = types.SimpleNamespace(device=0, stream="default", contexts=set(), log=[])

    class Stream:
        def __init__(self, device):
            pass

        record_event = wait_event = lambda *_: None

    @contextlib.contextmanager
    def switched(name, value):
        before = getattr(state, name)
        setattr(state, name, value)
        try:
            yield
        finally:
            setattr(state, name, before)

    def stream(side):
        state.contexts.add(state.device)
        return switched("stream", "side")

    @contextlib.contextmanager
    def graph(*args, **options):
        # As torch's does, it leaves its stream current if the capture fails.
        before, state.stream = state.stream, "side"
        state.log.append("begin")
        yield
        state.log.append("end")
        state.stream = before

    stand_ins = {"Stream": Stream, "current_stream": Stream, "stream": stream, "graph": graph}
    stand_ins["device"] = lambda device: switched("device", device.index)
    stand_ins["CUDAGraph"] = lambda: types.SimpleNamespace(replay=None)
    for name, value in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch, "empty", lambda *args, **options: state.contexts.add(state.device))
    monkeypatch.setattr(
        torch._C, "_cuda_clearCublasWorkspaces", lambda: state.log.append("clear"), raising=False
    )
    state.runtime = runtime.Runtime(torch.device("cuda", 1))
    return state


def test_a_second_gpu_opens_no_context_on_the_first(cuda):
    cuda.runtime.pinned(8)
    cuda.runtime.copy(torch.zeros(1), torch.zeros(1), side=True)
    cuda.runtime.capture(tuple)
    assert (cuda.contexts, cuda.device) == ({1}, 0)


def test_a_graph_shares_no_workspace_with_its_warm_up_or_a_later_graph(cuda):
    cuda.runtime.capture(lambda: cuda.log.append("call"))
    assert cuda.log == ["call"] * 3 + ["clear", "begin", "call", "end", "clear"]


def test_a_failed_capture_leaves_the_stream_as_it_was(cuda):
    def fail_in_capture():
        if "begin" in cuda.log:
            raise RuntimeError("not permitted")

    with pytest.raises(RuntimeError, match="not permitted"):
        cuda.runtime.capture(fail_in_capture)
    assert (cuda.stream, cuda.log[-1]) == ("default", "clear")


def test_graphs_that_talk_to_other_ranks_are_freed_as_the_ranks_part(monkeypatch):
    cuda, replays = Simulated(), []

    def capture(function, real=cuda.capture):
        replay, outputs = real(function)
        replays.append(weakref.ref(replay))
        return replay, outputs

    monkeypatch.setattr(cuda, "capture", capture)
    monkeypatch.setattr(runtime, "for_device", lambda device: cuda)
    answers = {"is_initialized": True, "get_backend": "gloo", "get_world_size": 2, "get_rank": 0}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.distributed, name, lambda answer=answer: answer)
    monkeypatch.setattr(ranks, "anywhere", lambda *flags: flags)
    module, graphs = torch.nn.Linear(2, 2), OnCuda(lambda m, x: m(x), collective=True)
    with contextlib.suppress(KeyError), ranks.joined(cuda.device):
        graphs(module, (torch.ones(1, 2),), cuda.device, False, True)
        held_by_a_traceback = graphs.entries[0]
        assert replays[0]() is not None
        raise KeyError
    assert held_by_a_traceback.program is not None
    assert (replays[0](), graphs.entries) == (None, [])


@pytest.mark.parametrize(
    ("saved", "gpus", "chosen"),
    [("cuda:1", 2, "cuda:1"), ("cuda:1", 1, "auto"), ("cpu", 2, "cpu")],
)
def test_a_run_resumes_on_the_device_that_it_used(saved, gpus, chosen, tmp_path, monkeypatch):
    helpers.train(folder=tmp_path, steps=100)
    record, asked = tmp_path / "run.json", []
    record.write_text(record.read_text().replace('"device": "cpu"', f'"device": "{saved}"'))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(
        train, "choose_device", lambda name: asked.append(name) or torch.device("cpu")
    )
    helpers.train(folder=tmp_path, steps=100)
    assert asked == [chosen]
