"""Actors as processes of this machine, which write straight into shared replay."""

import contextlib
import logging
import os
import signal
import time
from multiprocessing.connection import Connection, Pipe, wait

from rlcore.distributed.actor import Actor, Chunk, Job, reported
from rlcore.distributed.weights import Board, Weights
from rlcore.envs import interpreter
from rlcore.errors import Error
from rlcore.policies import NetworkPolicy
from rlcore.replay import ReplayBuffer

_log = logging.getLogger("rlcore")

# Shared replay already has a chunk's steps, so one that ends no episode is rarely worth a report.
_REPORT_SECONDS = 0.05
_CLOSE_SECONDS = 2.0
# An actor that is lost this often within that time has a fault that no replacement will escape.
_MOST_LOSSES, _LOSS_MEMORY_SECONDS = 5, 600.0
_GO_ON = b"go on"


class LocalActors:
    writes_replay = True

    def __init__(
        self, job: Job, policy: NetworkPolicy, buffer: ReplayBuffer | None, seed: int
    ) -> None:
        self._job, self._buffer, self._seed, self._pickled = job, buffer, seed, job.pickled()
        self._board = Board.for_policy(policy)
        self._members: list[_Member] = []
        self._losses: list[list[float]] = [[] for _ in range(job.actors)]
        self._unanswered: list[_Member] = []

    def start(self) -> None:
        # All before any is sent its job, so that they load torch side by side.
        for index in range(self._job.actors):
            self._members.append(_Member(index, 0, self._board, self._buffer))
        for member in self._members:
            member.send_job(self._pickled, self._seed)

    def publish(self, weights: Weights) -> bool:
        return self._board.post(weights)

    def receive(self, timeout: float) -> list[Chunk]:
        """What has come, waiting that long for the first. Lost actors are replaced."""
        for member in self._unanswered:
            member.send(_GO_ON)
        self._unanswered = []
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
                self._unanswered.append(member)
        return chunks

    def close(self) -> None:
        for member in self._members:
            member.connection.close()
            with contextlib.suppress(ProcessLookupError):
                member.process.send_signal(signal.SIGUSR1)
        deadline = time.monotonic() + _CLOSE_SECONDS
        for member in self._members:
            member.end(deadline - time.monotonic())
        self._board.close()

    def _replace(self, member: "_Member") -> None:
        index, now = member.index, time.monotonic()
        member.end(0.5)
        how = f"actor {index} {interpreter.describe_exit(member.process.returncode)}"
        self._losses[index] = [t for t in self._losses[index] if now - t < _LOSS_MEMORY_SECONDS]
        self._losses[index].append(now)
        if len(self._losses[index]) >= _MOST_LOSSES:
            raise Error(f"{how}, and has now been lost {_MOST_LOSSES} times in ten minutes")
        # Its replacement truncates them, as any collector does when it starts.
        _log.warning("%s; its open episodes are truncated, and it is being replaced", how)
        self._members[index] = _Member(index, member.life + 1, self._board, self._buffer)
        self._members[index].send_job(self._pickled, self._seed)


class _Member:
    def __init__(self, index: int, life: int, board: Board, buffer: ReplayBuffer | None) -> None:
        self.index, self.life = index, life
        self.connection, theirs = Pipe()
        with theirs:
            replay = [] if buffer is None else [buffer._core.descriptor]
            self.process = interpreter.start(__name__, [theirs.fileno(), board.descriptor, *replay])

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

    def end(self, grace: float) -> None:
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
            job = Job.unpickled(pickled)
            buffer = None
            if replay is not None and job.replay is not None:
                buffer = ReplayBuffer._joined(job.replay, replay)
            os.set_inheritable(weights, False)
            actor = Actor(job, index, life, seed, buffer)
            stack.callback(actor.close)
            stack.callback(signal.signal, signal.SIGUSR1, signal.SIG_IGN)
            _serve(actor, Board(weights), connection)
        except Exception as error:
            connection.send(reported(error, index))
            connection.recv()


def _serve(actor: Actor, board: Board, connection: Connection) -> None:
    report_due = 0.0
    while True:
        if weights := board.news():
            actor.adopt(weights)
        chunk = actor.collect()
        if chunk.rollout is not None:
            connection.send(chunk)
            # Not until the learner has taken this one, so that the next is at most an update old.
            connection.recv()
        elif len(chunk.stats.returns) or time.monotonic() >= report_due:
            connection.send(chunk)
            report_due = time.monotonic() + _REPORT_SECONDS
