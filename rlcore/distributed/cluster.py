"""Actors on a Ray cluster, whose steps come through its object store."""

import contextlib
import dataclasses
import logging
import time
from collections import deque
from typing import Any

import ray
from ray import exceptions

from rlcore.distributed.actor import LOSS_NOTICE, Actor, ActorConfig, Chunk, reported
from rlcore.distributed.joining import joined
from rlcore.distributed.weights import Weights
from rlcore.envs.closing import CLOSE_SECONDS
from rlcore.errors import Error

_log = logging.getLogger("rlcore")

# Of each actor. With no limit, one that crashes at every start would hold the run for ever.
_MOST_RESTARTS = 20
_COLLECT_GRACE_SECONDS = 2.0


class RayActors:
    """Ray places the actors and restarts them. Each has a fixed number of calls outstanding, and
    gets another only when the learner takes a result, so memory stays flat however slow that is.
    """

    is_local = False

    def __init__(self, job: ActorConfig, address: str, seed: int) -> None:
        self._config, self._address, self._seed = job, address, seed
        self._closing = contextlib.ExitStack()
        self._handles: list[Any] = []
        self._calls: list[deque[Any]] = [deque() for _ in range(job.actors)]
        # A second call hides the round trip, but would leave a rollout another update behind.
        self._depth = 1 if job.replay is None else 2
        self._offer: tuple[int, list[Any]] = (0, [])
        self._last: dict[int, tuple[int, int]] = {}
        self._newest: Weights | None = None

    def start(self) -> None:
        self._closing.enter_context(joined(self._address))
        cores = max(self._config.pool.workers or 0, 1)
        if (needed := cores * self._config.actors) > (
            found := ray.cluster_resources().get("CPU", 0)
        ):
            _log.warning("the actors need %d CPUs, but the cluster has %d so far", needed, found)
        options = {"num_cpus": cores, "max_restarts": _MOST_RESTARTS, "max_task_retries": -1}
        remote: Any = ray.remote(**options)(_Remote)  # type: ignore[call-overload]
        job = self._config.pickled()
        for index in range(self._config.actors):
            self._handles.append(handle := remote.remote(job, index, self._seed))
            self._closing.callback(ray.kill, handle)

    def publish(self, weights: Weights) -> bool:
        self._newest = weights
        return True

    def receive(self, timeout: float) -> list[Chunk]:
        """The chunks that have arrived: at most one of each actor, in the order asked for."""
        self._ask()
        oldest = [calls[0] for calls in self._calls]
        ray.wait(oldest, num_returns=1, timeout=timeout)
        done, chunks = set(ray.wait(oldest, num_returns=len(oldest), timeout=0)[0]), []
        for index, calls in enumerate(self._calls):
            if calls[0] not in done:
                continue
            try:
                # With a timeout, since its node may have gone since it was found ready.
                result = ray.get(calls[0], timeout=1)
            except exceptions.GetTimeoutError:
                continue
            except exceptions.ObjectLostError:
                result = None
            except exceptions.RayError as error:
                raise Error(f"actor {index} could not be kept running on Ray: {error}") from error
            calls.popleft()
            if isinstance(result, Error):
                raise result
            if result is not None:
                chunks.append(self._noting_gaps(result))
        # Now, so that they collect while the learner works on these.
        self._ask()
        return chunks

    def close(self) -> None:
        with self._closing:
            closes = [handle.close.options(max_task_retries=0).remote() for handle in self._handles]
            _unfinished(closes, _COLLECT_GRACE_SECONDS)
            # An actor that is still collecting has not begun to close, and its env may be hung.
            begun = {
                close: index
                for index, close in enumerate(closes)
                if not _unfinished(list(self._calls[index]), 0)
            }
            for close in _unfinished(list(begun), CLOSE_SECONDS):
                _log.warning("actor %d has not closed after %g s", begun[close], CLOSE_SECONDS)

    def _noting_gaps(self, chunk: Chunk) -> Chunk:
        """Ray restarts an actor without a word, so only its chunks show that it was lost."""
        life, serial = self._last.get(chunk.actor, (None, 0))
        self._last[chunk.actor] = chunk.life, chunk.serial
        if life not in (None, chunk.life):
            _log.warning(LOSS_NOTICE, f"actor {chunk.actor} was lost")
        return dataclasses.replace(
            chunk, after_gap=(life, serial + 1) != (chunk.life, chunk.serial)
        )

    def _ask(self) -> None:
        for handle, calls in zip(self._handles, self._calls, strict=True):
            while len(calls) < self._depth:
                if self._newest is not None:
                    # In a list, so that Ray fetches it only for an actor that lacks it.
                    self._offer = self._offer[0] + 1, [ray.put(self._newest)]
                    self._newest = None
                calls.append(handle.collect.remote(*self._offer))


def _unfinished(calls: list[Any], timeout: float) -> list[Any]:
    return ray.wait(calls, num_returns=len(calls), timeout=timeout)[1] if calls else []


class _Remote:
    def __init__(self, job: bytes, index: int, seed: int) -> None:
        self._arguments, self._offer = (job, index, seed), 0
        self._actor: Actor | None = None

    def collect(self, offer: int, weights: list[Any]) -> Chunk | Error:
        job, index, seed = self._arguments
        try:
            if self._actor is None:
                # Ray does not tell an actor how often it has been restarted.
                self._actor = Actor(ActorConfig.unpickled(job), index, time.time_ns(), seed)
            if offer > self._offer:
                self._offer = offer
                self._actor.adopt(ray.get(weights[0]))
            return self._actor.collect()
        except Exception as error:
            return reported(error, index)

    def close(self) -> None:
        if self._actor is not None:
            self._actor.close()
