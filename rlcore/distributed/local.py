"""Actors as processes of this machine, which write straight into shared replay."""

import contextlib
import dataclasses
import logging
import os
import select
import signal
import threading
import time
from multiprocessing.connection import Connection, Pipe, wait

from rlcore.distributed.actor import LOSS_NOTICE, Actor, ActorConfig, Chunk, reported
from rlcore.distributed.weights import SharedWeights, Weights
from rlcore.envs import interpreter
from rlcore.envs.closing import CLOSE_SECONDS
from rlcore.errors import Error
from rlcore.loop.multi_rank import merged
from rlcore.policies import NetworkPolicy
from rlcore.replay import ReplayBuffer

_log = logging.getLogger("rlcore")

# Shared replay already has a chunk's steps, so one that ends no episode is rarely worth a report.
_REPORT_SECONDS = 0.05
_REACTION_SECONDS = 1.5
# An actor that is lost this often within that time has a fault that no replacement will escape.
_MOST_LOSSES, _LOSS_MEMORY_SECONDS = 5, 600.0
_WATCH_SECONDS, _MOST_STOPPED_LOOKS = 1.0, 10
_GO_ON = b"go on"


class LocalActors:
    is_local = True

    def __init__(
        self, job: ActorConfig, policy: NetworkPolicy, buffer: ReplayBuffer | None, seed: int
    ) -> None:
        self._config, self._buffer, self._seed, self._pickled = job, buffer, seed, job.pickled()
        self._shared_weights = SharedWeights.for_policy(policy)
        self._members: list[_Member] = []
        self._losses: list[list[float]] = [[] for _ in range(job.actors)]
        self._closed = threading.Event()
        self._watchdog = threading.Thread(target=self._end_stopped_actors, daemon=True)

    def start(self) -> None:
        self._watchdog.start()
        # All before any is sent its job, so that they load torch side by side.
        for index in range(self._config.actors):
            self._members.append(_Member(index, 0, self._shared_weights, self._buffer))
        for member in self._members:
            member.send_job(self._pickled, self._seed)

    def publish(self, weights: Weights) -> bool:
        return self._shared_weights.post(weights)

    def receive(self, timeout: float) -> list[Chunk]:
        """What has come, waiting that long for the first. Lost actors are replaced."""
        readable, chunks = wait([member.connection for member in self._members], timeout), []
        for member in self._members:
            try:
                more = member.connection in readable
                while more:
                    chunks.append(member.read())
                    more = self._buffer is not None and member.connection.poll()
            except (EOFError, OSError):
                self._replace(member)
                continue
            if member.process.poll() is not None:
                self._replace(member)
            elif self._buffer is None and member.connection in readable:
                member.send(_GO_ON)
        return chunks

    def close(self) -> None:
        self._closed.set()
        if self._watchdog.is_alive():
            self._watchdog.join()
        for member in self._members:
            with contextlib.suppress(ProcessLookupError):
                member.process.send_signal(signal.SIGUSR1)
        start = time.monotonic()
        try:
            for member in self._members:
                closing = member.hangs_up(start + _REACTION_SECONDS - time.monotonic())
                patience = CLOSE_SECONDS * self._config.config.num_envs if closing else 0
                member.end(start + patience - time.monotonic())
        finally:
            for member in self._members:
                member.end(0)
            self._shared_weights.close()

    def _end_stopped_actors(self) -> None:
        """One may be holding a lock or half a message, for which the learner then waits."""
        stopped: dict[_Member, int] = {}
        # In looks and not seconds, since a scheduler may suspend the whole job for a while.
        while not self._closed.wait(_WATCH_SECONDS):
            stopped = {m: stopped.get(m, 0) + 1 for m in list(self._members) if m.is_stopped()}
            for member, looks in stopped.items():
                if looks == _MOST_STOPPED_LOOKS:
                    _log.warning("actor %d was stopped and not continued", member.index)
                    interpreter.kill(member.process)

    def _replace(self, member: "_Member") -> None:
        index, now = member.index, time.monotonic()
        member.end(0.5)
        how = f"actor {index} {interpreter.describe_exit(member.process.returncode)}"
        self._losses[index] = [t for t in self._losses[index] if now - t < _LOSS_MEMORY_SECONDS]
        self._losses[index].append(now)
        if len(self._losses[index]) >= _MOST_LOSSES:
            raise Error(f"{how}, and has now been lost {_MOST_LOSSES} times in ten minutes")
        # Its replacement truncates them, as any collector does when it starts.
        _log.warning(LOSS_NOTICE, how)
        self._members[index] = _Member(index, member.life + 1, self._shared_weights, self._buffer)
        self._members[index].send_job(self._pickled, self._seed)


class _Member:
    def __init__(
        self, index: int, life: int, shared: SharedWeights, buffer: ReplayBuffer | None
    ) -> None:
        self.index, self.life = index, life
        self.connection, theirs = Pipe()
        with theirs:
            replay = [] if buffer is None else [buffer.descriptor]
            self.process = interpreter.start(
                __name__, [theirs.fileno(), shared.descriptor, *replay]
            )

    def send_job(self, job: bytes, seed: int) -> None:
        self.send((job, self.index, self.life, seed))

    def send(self, message: object) -> None:
        # If it has died, the next read says so.
        with contextlib.suppress(OSError):
            self.connection.send(message)

    def read(self) -> Chunk:
        message = self.connection.recv()
        if isinstance(message, Error):
            raise message
        return message  # type: ignore[no-any-return]

    def is_stopped(self) -> bool:
        with contextlib.suppress(ChildProcessError):
            return bool(
                os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
            )
        return False

    def hangs_up(self, seconds: float) -> bool:
        """Whether the actor hangs up within that time, as it does before closing its envs."""
        if self.connection.closed:
            return False
        waiting = select.poll()
        waiting.register(self.connection, select.POLLHUP)
        return bool(waiting.poll(max(seconds, 0) * 1000))

    def end(self, grace: float) -> None:
        if self.connection.closed:
            return
        deadline = time.monotonic() + grace
        while self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.005)
        interpreter.kill(self.process)
        self.connection.close()
        self.process.wait()


class _Dismissed(BaseException):
    """The run is over. It comes by signal, since an actor may be waiting for the limiter."""


def main(parent: int, socket: int, weights: int, replay: int | None = None) -> None:
    """The program that an actor runs."""

    def dismiss(*_: object) -> None:
        raise _Dismissed

    connection = interpreter.serve_parent(parent, socket)
    signal.signal(signal.SIGUSR1, dismiss)
    with (
        contextlib.ExitStack() as stack,
        contextlib.suppress(_Dismissed, EOFError, ConnectionError),
    ):
        pickled, index, life, seed = connection.recv()
        try:
            job = ActorConfig.unpickled(pickled)
            buffer = None
            if replay is not None and job.replay is not None:
                buffer = ReplayBuffer.from_descriptor(job.replay, replay)
            os.set_inheritable(weights, False)
            actor = Actor(job, index, life, seed, buffer)
            stack.callback(actor.close)
            stack.callback(connection.close)
            stack.callback(signal.signal, signal.SIGUSR1, signal.SIG_IGN)
            _serve(actor, SharedWeights(weights), connection)
        except Exception as error:
            connection.send(reported(error, index))
            connection.recv()


def _serve(actor: Actor, shared: SharedWeights, connection: Connection) -> None:
    report_due, unreported, room = 0.0, [], select.poll()
    room.register(connection, select.POLLOUT)
    while True:
        if weights := shared.news():
            actor.adopt(weights)
        chunk = actor.collect()
        if chunk.rollout is not None:
            connection.send(chunk)
            # Not until the learner has taken this one, so that the next is about an update old.
            connection.recv()
            continue
        if len(chunk.stats.returns):
            unreported.append(chunk.stats)
        # Only if that takes no waiting for a learner that is busy with something else.
        if (unreported or time.monotonic() >= report_due) and room.poll(0):
            connection.send(dataclasses.replace(chunk, stats=merged(unreported or [chunk.stats])))
            report_due, unreported = time.monotonic() + _REPORT_SECONDS, []
