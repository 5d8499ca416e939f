"""Runs an experiment's jobs in a few long-lived processes on this machine."""

import contextlib
import dataclasses
import pickle
import signal
import socket
import subprocess
import threading
import time
from multiprocessing.connection import Connection, wait

import cloudpickle

from rlcore.base import importing
from rlcore.envs import interpreter
from rlcore.envs.closing import CLOSE_SECONDS
from rlcore.experiments.jobs import Job, OnProgress, Progress, Reply, lost

# A checkpoint with a large buffer takes long, and a second Ctrl-C cuts the wait short.
_SAVE_SECONDS = 120.0


@dataclasses.dataclass
class _Process:
    popen: "subprocess.Popen[bytes]"
    connection: Connection
    job: Job | None = None


class Processes:
    def __init__(self, slots: int, arguments: dict[str, bytes]) -> None:
        self.slots, self._arguments = slots, arguments
        self._processes: list[_Process] = []
        self._registry: tuple[bytes, ...] | None = None

    def submit(self, job: Job) -> None:
        process = next((each for each in self._processes if each.job is None), None)
        if process is not None:
            process.job = job
            _send(process.connection, job)
            return
        ours, theirs = socket.socketpair()
        with theirs:
            # They share the cores and the memory as torchrun's ranks do.
            share = {"LOCAL_WORLD_SIZE": str(self.slots)}
            popen = interpreter.start(__name__, [theirs.fileno()], variables=share)
        self._processes.append(process := _Process(popen, Connection(ours.detach()), job))
        self._registry = self._registry or tuple(interpreter.pickle_registry())
        first = self._arguments, self._registry, job
        # It reads this only after its imports, for which the others should not wait.
        threading.Thread(target=_send, args=(process.connection, first), daemon=True).start()

    def poll(self, timeout: float, on_progress: OnProgress) -> list[tuple[Job, Reply]]:
        ready, ended = wait([each.connection for each in self._processes], timeout), []
        for process in [each for each in self._processes if each.connection in ready]:
            try:
                message = process.connection.recv()
            except (EOFError, OSError):
                self._processes.remove(process)
                status = _end(process, time.monotonic() + 1)
                reason = f"its process {interpreter.describe_exit(status)}"
                message = process.job and lost(process.job, reason)
            if process.job and isinstance(message, Progress):
                _send(process.connection, on_progress(process.job, message))
            elif process.job:
                ended.append((process.job, message))
                process.job = None
        return ended

    def close(self) -> None:
        processes, self._processes = self._processes, []
        deadline = time.monotonic() + CLOSE_SECONDS + _SAVE_SECONDS
        try:
            for process in processes:
                if process.job is not None:
                    process.popen.terminate()
                # Unlike closing, this also wakes a thread that is sending.
                with contextlib.suppress(OSError), _socket_of(process.connection) as ours:
                    ours.shutdown(socket.SHUT_RDWR)
            for process in processes:
                _end(process, deadline if process.job else time.monotonic() + CLOSE_SECONDS)
        except BaseException:
            for process in processes:
                _end(process, 0)
            raise


def _socket_of(connection: Connection) -> socket.socket:
    return socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)


def _send(connection: Connection, message: object) -> None:
    # If the process has died, reading from it is what finds that out.
    with contextlib.suppress(OSError):
        connection.send_bytes(cloudpickle.dumps(message))


def _end(process: _Process, deadline: float) -> int:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.popen.wait(max(deadline - time.monotonic(), 0))
    interpreter.kill(process.popen)
    process.connection.close()
    return process.popen.wait()


def main(parent: int, descriptor: int) -> None:
    connection = interpreter.serve_parent(parent, descriptor)
    # `train` saves before it lets this signal end the process.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with importing.for_good():
        from rlcore.experiments.job_runner import JobRunner

    def report(progress: Progress) -> bool:
        _send(connection, progress)
        try:
            return bool(connection.recv())
        except (EOFError, OSError):
            return True

    with contextlib.suppress(EOFError, OSError):
        arguments, registry, job = pickle.loads(connection.recv_bytes())
        run = JobRunner(arguments, registry)
        while True:
            _send(connection, run(job, report))
            job = connection.recv()
