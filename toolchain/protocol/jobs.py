"""What each stage is asked to do.

A job names its inputs by content (`inputs/<sha256>/...`, relative to the work folder), so the
digest of a job covers all that its stage reads.
"""

from typing import Literal, TypedDict

from toolchain.backends.description import Kind

StageName = Literal["draw", "calibrate", "lower", "run", "compare", "locate"]


class Code(TypedDict):
    """A built-in name, `module:name`, or `file.py:name` inside `folder`."""

    reference: str
    folder: str | None
    python_path: list[str]  # further places to import from, inside `folder`
    is_in_a_package: bool  # the file needs its package, which is imported first


class Invocation(TypedDict):
    code: Code
    args: str  # JSON text, because the order of a user's mapping can matter
    files: dict[str, str]


class Model(TypedDict):
    factory: Invocation | None
    exported: str | None
    weights: str | None
    outputs: list[str] | None


class Data(TypedDict):
    root: str
    loader: Invocation
    is_private: bool


class Sample(TypedDict):
    index: int
    id: str
    sha256: str


class Override(TypedDict):
    module: str | None
    op: str | None
    precision: str


class Quantization(TypedDict):
    precision: str
    kind: Kind
    observer: str | None
    per_channel: bool
    overrides: list[Override]
    repairs: list[str]  # those of the backend that are on
    on_cpu: list[str]  # the nodes that the backend is not given


class LockedSdk(TypedDict):
    version: str
    sha256: str


class BackendCode(TypedDict):
    code: Code
    sdk: LockedSdk | None


class Graph(TypedDict):
    """All that decides the methods which a backend prepares."""

    seed: int
    onednn: bool
    model: Model
    examples: str  # the first call of each method
    backend: BackendCode
    quantization: Quantization


class Calibrated(TypedDict):
    graph: Graph
    ranges: str | None
    repair_biases: bool


class Slice(TypedDict):
    output: str | None
    axis: int
    start: int | None
    stop: int | None


class DrawJob(TypedDict):
    seed: int
    data: Data
    calibration: int
    evaluation: int


class CalibrateJob(TypedDict):
    graph: Graph
    data: Data
    samples: list[Sample]


class LowerJob(TypedDict):
    calibrated: Calibrated
    soc: str | None


class RunJob(TypedDict):
    pte: str
    backend: BackendCode
    seed: int
    data: Data
    samples: list[Sample]


class CompareJob(TypedDict):
    calibrated: Calibrated
    data: Data
    samples: list[Sample]
    answers: list[str]  # the file's, for the first samples; none without a file
    metric: Code | None
    slices: dict[str, Slice]


class LocateJob(TypedDict):
    graph: Graph
    soc: str | None
    repair_biases: bool
    data: Data
    samples: list[Sample]
    enough_db: float  # a file this close to float has no fault, however good its graph is


Job = DrawJob | CalibrateJob | LowerJob | RunJob | CompareJob | LocateJob
