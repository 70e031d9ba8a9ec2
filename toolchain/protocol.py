"""What the host and the worker say to each other. Standard library only.

The host writes one `Task` a line to the worker's standard input, and reads one `Event` a line
from its standard output. Closing the input ends the worker.

A job names its inputs by content (`inputs/<sha256>/...`, relative to the work folder), so the
digest of a job covers all that its stage reads.
"""

import hashlib
import json
from typing import Any, Literal, NotRequired, TypedDict

Stage = Literal["draw", "calibrate", "lower", "evaluate"]

RESULT_FILE = "result.json"
EXAMPLE_FILE = "example.safetensors"
RANGES_FILE = "ranges.json"
PTE_FILE = "model.pte"
LOG_FILE = "build.log"


def digest(value: object) -> str:
    """The sha256 of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


class Code(TypedDict):
    """A built-in name, `module:function`, or `file.py:function` inside `folder`."""

    reference: str
    folder: str | None


class Call(TypedDict):
    code: Code
    args: str  # JSON text, because the order of a user's mapping can matter
    files: dict[str, str]


class Model(TypedDict):
    factory: Call | None
    exported: str | None
    weights: str | None
    outputs: list[str] | None


class Data(TypedDict):
    root: str
    loader: Call


class Sample(TypedDict):
    index: int
    id: str
    sha256: str


class Override(TypedDict):
    module: str | None
    op: str | None
    precision: str


class Quantization(TypedDict):
    backend: str
    precision: str
    observer: str | None
    per_channel: bool
    overrides: list[Override]
    repair_casts: bool


class Sdk(TypedDict):
    version: str
    sha256: str


class Graph(TypedDict):
    """All that decides the graph which a backend prepares."""

    seed: int
    onednn: bool
    model: Model
    example: str
    quantization: Quantization
    qnn: Sdk | None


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


class EvaluateJob(TypedDict):
    calibrated: Calibrated
    pte: str
    data: Data
    samples: list[Sample]
    pte_samples: int
    metric: Code | None
    slices: dict[str, Slice]


Job = DrawJob | CalibrateJob | LowerJob | EvaluateJob


class Limits(TypedDict):
    open_files: int
    memory: int
    stage_timeout: float
    stall_timeout: float


class Task(TypedDict):
    id: int
    stage: Stage
    label: str
    job: Job
    out: str
    processes: int


class Failure(TypedDict):
    kind: Literal["recipe", "error", "memory"]
    message: str
    sample: NotRequired[str | None]


class Usage(TypedDict):
    seconds: float
    peak_open_files: int
    peak_memory_bytes: int
    warnings: list[str]


class Event(TypedDict):
    """`progress` any number of times, then `finished` once."""

    task: int
    kind: Literal["progress", "finished"]
    done: NotRequired[int]
    total: NotRequired[int]
    usage: NotRequired[Usage]
    failure: NotRequired[Failure | None]


Result = dict[str, Any]
