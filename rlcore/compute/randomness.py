"""Gives each run its own stream for what networks draw from torch's global generator.

That generator is one for the process. A replay passes the run's generator to each random operator.
Code that runs in torch may also seed, save or restore the global one, so it is lent the stream.
"""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Generator, Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from rlcore.base import seeding

lock = threading.RLock()
"""Held while a stream is in the global generators, and while anything is traced."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.streams: dict[Generator, Generator] = {}
        """The run's own stream for each global generator. Empty outside a run, or while lent."""


_thread = _Thread()
_open_runs = collections.Counter[Generator]()
_states_before_runs: dict[Generator, Tensor] = {}


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Within the block, this thread's learners and policies draw from a stream of their own.

    Envs and callbacks draw from the global generators, which the first of any overlapping blocks
    seeds and the last puts back.
    """
    streams = {each: Generator(each.device).manual_seed(seed) for each in _globals(device).values()}
    with lock:
        for shared in streams:
            if not _open_runs[shared]:
                _states_before_runs[shared] = shared.get_state()
                shared.manual_seed(seeding.derive(seed, "envs and callbacks"))
        _open_runs.update(streams.keys())
    try:
        with _using(streams):
            yield
    finally:
        with lock:
            _open_runs.subtract(streams.keys())
            for shared in streams:
                if not _open_runs[shared]:
                    shared.set_state(_states_before_runs.pop(shared))


def random_state(device: torch.device) -> dict[str, Tensor]:
    """The states of this thread's streams and of the global generators, for a checkpoint."""
    state = {}
    with lock:
        for name, shared in _globals(device).items():
            state[name], state[f"global_{name}"] = stream_of(shared).get_state(), shared.get_state()
    return state


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    """Restore what `random_state` gave. Other keys are ignored."""
    with lock:
        for name, shared in _globals(device).items():
            if state.get(name) is not None:
                shared.set_state(state.get(f"global_{name}", state[name]))
                stream_of(shared).set_state(state[name])


def stream_of(generator: Generator) -> Generator:
    """The generator that this thread's networks use in place of this one."""
    return _thread.streams.get(generator, generator)


class BorrowedGenerators:
    """Within the block, the global generators hold this thread's streams, if it has any."""

    def __enter__(self) -> "BorrowedGenerators":
        self._streams = streams = _thread.streams
        self._states = [own.get_state() for own in streams.values()]
        if streams:
            lock.acquire()
            self._before = [shared.get_state() for shared in streams]
            for shared, state in zip(streams, self._states, strict=True):
                shared.set_state(state)
            _thread.streams = {}
        return self

    def __exit__(self, *exception: object) -> None:
        if self._streams:
            try:
                for (shared, own), before in zip(self._streams.items(), self._before, strict=True):
                    own.set_state(shared.get_state())
                    shared.set_state(before)
            finally:
                _thread.streams = self._streams
                lock.release()

    def undo(self) -> None:
        """After the block, put the streams back as they were before it."""
        for own, state in zip(self._streams.values(), self._states, strict=True):
            own.set_state(state)


@functools.cache
def from_stream(operator: Any) -> Callable[..., Any]:
    """An aten operator on the CPU, made to draw from this thread's stream if it draws at all."""
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return operator  # type: ignore[no-any-return]
    overload = _with_generator(operator)

    def call(*args: Any, **kwargs: Any) -> Any:
        own = _thread.streams.get(torch.default_generator)
        if own is None or any(isinstance(each, Generator) for each in (*args, *kwargs.values())):
            return operator(*args, **kwargs)
        if overload is not None:
            return overload(*args, **kwargs | {"generator": own})
        with BorrowedGenerators():
            return operator(*args, **kwargs)

    return call


@contextlib.contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Within the block, what this thread draws on the CPU follows from `seed`, whatever other
    threads draw. The global generator is put back afterwards."""
    own = Generator().manual_seed(seed)
    with lock, torch.random.fork_rng(devices=[]), _using({torch.default_generator: own}):
        torch.default_generator.manual_seed(seed)
        with _Redirect(seed):
            yield


class _Redirect(TorchDispatchMode):
    def __init__(self, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._seed = seed

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, shared = kwargs or {}, torch.default_generator
        # Code that has seeded the global generator itself expects that one's numbers.
        if global_generator(args, kwargs) is shared and shared.initial_seed() == self._seed:
            func = from_stream(func)
        return func(*args, **kwargs)


def global_generator(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Generator:
    """The generator that an operator with these arguments draws from unless it is given one."""
    of_tensors = (each.device for each in args if isinstance(each, Tensor))
    device = torch.device(kwargs.get("device") or next(of_tensors, "cpu"))
    return _globals(device).get("cuda", torch.default_generator)


def _globals(device: torch.device) -> dict[str, Generator]:
    """torch's global generators, by their names in a checkpoint."""
    if device.type != "cuda":
        return {"torch": torch.default_generator}
    torch.cuda.init()
    on_device = torch.cuda.default_generators[device.index or 0]
    return {"torch": torch.default_generator, "cuda": on_device}


@contextlib.contextmanager
def _using(streams: dict[Generator, Generator]) -> Iterator[None]:
    before, _thread.streams = _thread.streams, streams
    try:
        yield
    finally:
        _thread.streams = before


def _with_generator(operator: Any) -> Any:
    """The overload that has the same arguments and a generator, if there is one."""

    def arguments(overload: Any) -> dict[str, str]:
        return {each.name: str(each.type) for each in overload._schema.arguments}

    packet, wanted = operator.overloadpacket, arguments(operator)
    for overload in (getattr(packet, name) for name in packet.overloads()):
        found = arguments(overload)
        if "generator" in found and found == wanted | {"generator": found["generator"]}:
            return overload
    return None
