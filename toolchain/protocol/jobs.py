"""What each stage is asked to do.

A job names its inputs by content (`inputs/<sha256>/...`, relative to the work folder), so the
digest of a job covers all that its stage reads.
"""

from typing import Any, Literal, NotRequired, TypedDict

from toolchain.catalog.backends.description import Kind
from toolchain.protocol.signatures import Signature

StageName = Literal[
    "draw", "trace", "calibrate", "lower", "share", "reference", "survey", "run", "compare",
    "locate", "record", "replay",
]  # fmt: skip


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


class Method(TypedDict):
    inputs: list[str] | None
    dynamic: dict[str, dict[str, list[int]]]  # by input, then by axis
    outputs: list[str] | None


class Normalization(TypedDict):
    """What makes a pixel's byte the model's input, for each channel."""

    scale: list[float]
    offset: list[float]


class Model(TypedDict):
    factory: Invocation | None
    exported: str | None
    weights: str | None
    methods: dict[str, Method]
    task: str  # its name in the catalog, and empty for none
    normalization: NotRequired[Normalization]  # the file takes bytes, and does this itself


class Driver(TypedDict):
    code: Code
    constants: dict[str, Any]
    most_calls: int
    demonstration: NotRequired[Code]  # another driver, whose result is shown as text


class Traced(TypedDict):
    """What running the model showed of its methods, and what a target makes of them."""

    signatures: dict[str, Signature]
    orders: list[list[str]]  # in which the samples first call the methods
    sizes: dict[str, list[int]]
    constants: NotRequired[dict[str, Any]]  # that the model brings itself
    size_limits: NotRequired[dict[str, str]]  # why a method has no one graph for all its sizes


class Script(TypedDict):
    """How samples become calls. Without one, a sample is one call of `forward`."""

    driver: Driver | None
    traced: Traced
    recorded: dict[str, str]  # the calls, by the sample's index; without a driver, of just a few


class Data(TypedDict):
    root: str
    loader: Invocation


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
    share_weights: NotRequired[bool]
    performance_mode: NotRequired[str]
    group_size: NotRequired[int]  # only where weights or embeddings are rounded by themselves
    embeddings: NotRequired[str | None]
    keep_at_8_bits: NotRequired[float]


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
    traced: NotRequired[Traced]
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
    shapes_may_differ: NotRequired[bool]
    assets_from: NotRequired[str | None]


class TraceJob(TypedDict):
    seed: int
    model: Model
    driver: Driver | None
    data: Data
    samples: list[Sample]
    recorded: int  # how many of the first have their calls kept
    most_bytes: int | None  # of calls; the samples past that are left out
    checks_the_export: NotRequired[bool]


class CalibrateJob(TypedDict):
    graph: Graph
    data: Data
    samples: list[Sample]
    driver: NotRequired[Driver | None]


class LowerJob(TypedDict):
    calibrated: Calibrated
    soc: str | None
    constants: NotRequired[dict[str, Any]]


class ReferenceJob(TypedDict):
    seed: int
    onednn: bool
    model: Model
    examples: str
    data: Data
    samples: list[Sample]
    most_bytes: int | None  # of answers; the samples past that are left out
    spare: list[Sample]  # these are only searched for rare events
    script: NotRequired[Script]
    in_a_row: list[Sample]


class RunJob(TypedDict):
    pte: str
    backend: BackendCode
    seed: int
    data: Data
    samples: list[Sample]
    script: NotRequired[Script]
    keeps_state: NotRequired[bool]
    in_a_row: NotRequired[list[Sample]]  # for a model with state and no driver
    answers: NotRequired[str]  # that a device gave


class CompareJob(TypedDict):
    calibrated: Calibrated
    data: Data
    samples: list[Sample]
    drawn: int  # how many of the first are a fair draw; the others were picked
    reference: str  # that stage's result
    references: list[str]  # the module's answers, for each sample
    answers: list[str]  # the file's; none without a file
    metric: str | None  # in the catalog; gates judge this one
    users_metric: Code | None
    slices: dict[str, Slice]
    script: NotRequired[Script]
    in_a_row: list[Sample]


class LocateJob(TypedDict):
    graph: Graph
    soc: str | None
    repair_biases: bool
    data: Data
    samples: list[Sample]
    enough_db: float  # a file this close to float has no fault, however good its graph is
    script: NotRequired[Script]


Job = DrawJob | TraceJob | CalibrateJob | LowerJob | ReferenceJob | RunJob | CompareJob | LocateJob
