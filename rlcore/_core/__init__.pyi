from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlcore.envs import Step

_T = TypeVar("_T")

isa: str
largest_priority: float
supported_isas: list[str]
builtin_envs: dict[str, EnvType]

def parse_ids(ids: Any, bound: int, /) -> list[int]: ...
def unnamed_memory(size: int, /) -> int: ...
def die_with_parent(parent: int, /) -> None: ...

class Floats:
    ANY: ClassVar[Floats]
    NOT_NAN: ClassVar[Floats]
    FINITE: ClassVar[Floats]

class Leaf:
    def __init__(
        self,
        name: str,
        type: int,
        shape: Sequence[int],
        floats: Floats,
        low: Sequence[int],
        high: Sequence[int],
        /,
    ) -> None: ...

class Layout:
    def __init__(self, name: str, nest: Any, /) -> None: ...

class StepFormat:
    result_bytes: int
    def __init__(
        self,
        obs: Layout,
        info: Layout,
        action: Layout,
        envs: int,
        can_restart: bool,
        step_type: type,
        /,
    ) -> None: ...
    def ended(self, terminated: Any, truncated: Any, /) -> NDArray[np.bool_]: ...

class EnvField:
    name: str
    offset: int
    dtype: str
    shape: list[int]
    low: float
    high: float
    discrete: bool

class EnvType:
    id: str
    time_limit: int
    state_size: int
    object_bytes: int
    obs_bytes: int
    obs_is_uint8: bool
    obs_shape: list[int]
    obs_low: list[float]
    obs_high: list[float]
    obs_fields: list[EnvField]
    info_bytes: int
    info_fields: list[EnvField]
    discrete_actions: int
    action_choices: list[int]
    action_low: list[float]
    action_high: list[float]
    parameters: dict[str, float]
    reset_options: dict[str, float]
    tables: list[str]
    step_nanoseconds: float
    picture_height: int
    picture_width: int
    step: int
    reset: int
    draw: int
    @staticmethod
    def from_library(describe: int | None, /) -> EnvType: ...

env_interface_version: int
slow_step_nanoseconds: float
rng_functions: dict[str, int]
tabular_functions: tuple[int, int]

def load_mujoco(address_of: Callable[[str], int], /) -> tuple[int, int]: ...

class MujocoWorkspaces:
    def __init__(self, addresses: Sequence[tuple[int, int]], owner: object, /) -> None: ...

class MujocoTask:
    def __init__(
        self, task: Any, model: int, workspaces: MujocoWorkspaces, state_parts: int, doubles: int, /
    ) -> None: ...

class RecordLayout:
    def __init__(self, size: int, parts: Sequence[tuple[Any, ...]], /) -> None: ...

class Pool:
    steps_subsets: bool
    version: int
    def reported(self, env: int, /) -> tuple[float, int]: ...
    def settle(self, ids: Sequence[int], /) -> None: ...
    def exclusively(self, action: Callable[[], _T], /) -> _T: ...

class NativePool(Pool):
    def __init__(
        self,
        kind: Any,
        records: Sequence[RecordLayout],
        format: StepFormat,
        time_limits: Sequence[int],
        threads: int,
        /,
    ) -> None: ...
    def object(self, env: int, /) -> NDArray[np.uint8]: ...
    def set_object(self, env: int, content: bytes, /) -> None: ...
    def set_table(self, ids: Sequence[int], index: int, table: Any, /) -> None: ...
    def draw(self, env: int, /) -> NDArray[np.uint8]: ...
    def keep_last_pictures(self) -> None: ...
    def last_picture(self, env: int, /) -> NDArray[np.uint8]: ...
    def reset(
        self, ids: Sequence[int], seeds: Sequence[int | None], options: Sequence[float], /
    ) -> None: ...
    def snapshot(self) -> tuple[NDArray[Any], ...]: ...
    def restore(self, state: Any, rng: Any, steps_left: Any, objects: Any, /) -> None: ...
    def state(self, env: int, /) -> NDArray[np.float64]: ...
    def set_state(self, env: int, state: Sequence[float], /) -> None: ...
    def parameter(self, env: int, index: int, /) -> float: ...
    def set_parameter(self, ids: Sequence[int], index: int, values: Sequence[float], /) -> None: ...

class InProcessPool(Pool):
    def __init__(self, envs: list[Any], format: StepFormat) -> None: ...
    def reset(self, env: int, arguments: dict[str, Any], /) -> None: ...

class BatchedPool(Pool):
    def __init__(self, step: Callable[[Any], tuple[Any, ...]], format: StepFormat) -> None: ...
    def show(self, obs: Any, info: dict[str, Any], /) -> None: ...

class WorkerSignals:
    descriptor: int
    def __init__(self, envs: int, workers: int, descriptor: int = -1) -> None: ...
    def first_env(self, worker: int, /) -> int: ...
    def summon(self, worker: int, /) -> None: ...
    def cancel(self, worker: int, /) -> None: ...
    def clear(self, worker: int, /) -> None: ...
    def enter(self, worker: int, env: int, /) -> None: ...
    def report_failure(self, worker: int, /) -> None: ...
    def failed(self, worker: int, /) -> bool: ...
    def activity(self, worker: int, /) -> tuple[int, int]: ...

class ProcessPool(Pool):
    rows_descriptor: int
    def __init__(
        self,
        format: StepFormat,
        signals: WorkerSignals,
        supervise: Callable[[int | None, bool], list[int]],
        can_restart: bool,
        /,
    ) -> None: ...
    def fetch_reset(self, ids: Sequence[int], /) -> None: ...
    def restarted(self, worker: int, /) -> None: ...

class WorkerLoop:
    def __init__(
        self,
        signals: WorkerSignals,
        worker: int,
        envs: list[Any],
        format: StepFormat,
        rows_descriptor: int,
    ) -> None: ...
    def serve(self) -> None: ...
    def reset(self, env: int, arguments: dict[str, Any], /) -> None: ...

class Stepper:
    def __init__(self, pool: Pool, format: StepFormat) -> None: ...
    def step(self, actions: Any, ids: Any, out: Step | None, /) -> Step: ...
    def send(self, actions: Any, ids: Any, /) -> None: ...
    def receive(self, count: int, timeout: float, /) -> Step: ...
    def reset(self, ids: Sequence[int], reset_backend: Callable[[], None], /) -> Step: ...

class BufferShape:
    capacity: int
    streams: int
    stacked: list[bool]
    frames: int
    successor_fields: list[int]
    sequences: bool
    burn_in: int
    length: int
    stride: int
    n_step: int
    gamma: float
    prioritized: bool
    alpha: float
    epsilon: float
    weigh_by_buffer: bool
    beta_start: float
    beta_end: float
    beta_steps: float
    samples_per_insert: float
    warm_up: float
    slack: float
    timeout: float
    bytes_needed: int
    bytes_expected: int
    def __init__(self, obs: Layout, action: Layout, fields: Layout, state: Layout, /) -> None: ...

class BufferCounts:
    size: int
    items: int
    added: int
    sampled: int
    interruptions: int
    dropped_updates: int
    total_mass: float
    seed: int

class Memory:
    NEW: ClassVar[Memory]
    NEW_IN_FILE: ClassVar[Memory]
    EXISTING: ClassVar[Memory]

class Buffer:
    descriptor: int
    def __init__(
        self, shape: BufferShape, memory: Memory, descriptor: int, seed: int, /
    ) -> None: ...
    def counts(self) -> BufferCounts: ...
    def clear(self) -> None: ...
    def truncate(self, streams: Sequence[int], /) -> None: ...
    def draw(self) -> int: ...
    def keys(self) -> NDArray[np.int64]: ...
    def steps(self) -> NDArray[np.int64]: ...
    def chains(self) -> list[tuple[int, int, bool]]: ...
    def save(self, write: Callable[[dict[str, float], list[memoryview]], None], /) -> None: ...
    def restore(
        self, counters: dict[str, float], read: Callable[[list[memoryview]], None], /
    ) -> None: ...

class BufferBinding:
    def __init__(
        self,
        buffer: Buffer,
        obs: Layout,
        next_obs: Layout,
        action: Layout,
        fields: Layout,
        state: Layout,
        initial_state: Any,
        /,
    ) -> None: ...
    def add(
        self,
        steps: tuple[Any, ...],
        rows: dict[str, Any],
        constants: dict[str, Any],
        state: Any,
        priorities: Any,
        ids: Any,
        cut: Any,
        lost: Any,
        after: Any = None,
        /,
    ) -> None: ...
    def add_episodes(
        self,
        steps: tuple[Any, ...],
        rows: dict[str, Any],
        constants: dict[str, Any],
        state: Any,
        priorities: Any,
        count: int,
        /,
    ) -> None: ...
    def sample(
        self, count: int, recent: int, beta: float, out: list[Any] | None, share: float, /
    ) -> dict[str, Any]: ...
    def read(self, keys: ArrayLike, share: float, seed: int, /) -> tuple[dict[str, Any], int]: ...
    def read_newest(self, count: int, /) -> tuple[dict[str, Any], int]: ...
    def read_chain(self, start: int, steps: int, /) -> tuple[dict[str, Any], bool] | None: ...
    def read_steps(self, steps: ArrayLike, /) -> dict[str, Any]: ...
    def update_priorities(self, keys: ArrayLike, priorities: ArrayLike, /) -> None: ...

class Collector:
    in_step_with_pool: bool
    envs_report: bool
    def __init__(
        self,
        envs: Stepper,
        buffer: BufferBinding | None,
        streams: Sequence[int] | None,
        wait_num: int,
        overlap: bool,
        envs_report: bool,
        /,
    ) -> None: ...
    def drain(self) -> None: ...
    def adopt(self, ids: ArrayLike, /) -> None: ...
    def snapshot(self) -> tuple[Step, NDArray[np.float64], NDArray[np.int64]]: ...
    def resume(self, step: Step, returns: list[float], lengths: list[int], /) -> None: ...
    def mid_episode(self) -> NDArray[np.int64]: ...
    def fill_from_final_info(self, fields: Sequence[tuple[int, int]], /) -> None: ...
    def run(
        self,
        policy: Callable[[Any], Any] | CapturedPolicy,
        takes_step: bool,
        constants: dict[str, Any],
        *,
        steps: int | None = None,
        steps_per_env: int | None = None,
        episodes: Sequence[int] | None = None,
        heed_reports: bool = True,
        rollout_rows: int | None = None,
    ) -> dict[str, Any]: ...

class Noise:
    def draw(self, ids: Any, uniforms: int, normals: int, /) -> NDArray[np.float32]: ...
    def __init__(self, seed: int, /) -> None: ...
    def state(self) -> NDArray[np.uint64]: ...
    def restore(self, words: list[int], /) -> None: ...
    def hold(self, columns: list[bool], shortest: int, longest: int, /) -> None: ...
    def uniform(self, ids: ArrayLike, width: int, /) -> NDArray[np.float64]: ...
    def normal(self, ids: ArrayLike, width: int, /) -> NDArray[np.float64]: ...

_Floats = NDArray[np.float32]

def set_kernel_threads(threads: int, /) -> None: ...
def exchange_own_kernel_threads(threads: int, /) -> int: ...
def kernel_threads() -> int: ...
def check_rows(layout: Layout, value: Any, rows: int, /) -> None: ...
def burn(operations: int, /) -> float: ...
def getenv(name: str, /) -> str | None: ...

has_bf16: bool

class Signature:
    def __init__(self, nest: Any, /) -> None: ...
    def match(self, nest: Any, /) -> list[NDArray[Any]] | None: ...

class Guard:
    def __init__(self, checks: tuple[tuple[int, Any, Any, Any], ...], /) -> None: ...
    def first_failure(self) -> int: ...

class Program:
    def __init__(
        self,
        phases: list[Any],
        scratch_bytes: int,
        fixed: list[NDArray[Any]],
        input_bytes: list[int],
        outputs: list[tuple[np.dtype[Any], tuple[int, ...]]],
        /,
    ) -> None: ...
    def run(self, inputs: list[NDArray[Any]], repeats: int | None, /) -> list[NDArray[Any]]: ...

class CapturedPolicy:
    def __init__(
        self,
        runner: Program | list[tuple[list[NDArray[Any]], Callable[[], None], Callable[[], None]]],
        arrays: list[NDArray[Any]],
        *,
        inputs: int,
        seen: list[tuple[int, int]],
        action: list[int],
        recorded: list[tuple[str, int]],
        draws: tuple[int, int] | None,
        memory: tuple[int, int] | None,
        stored: list[tuple[int, int]],
        stored_seen: list[tuple[int, int]],
    ) -> None: ...
