"""What each stage gives. Most of it goes into the manifest as it is, so keys may only be added."""

import sys

from toolchain.protocol.jobs import Sample

if sys.version_info >= (3, 12):
    from typing import TypedDict
else:  # pydantic cannot read Python 3.11's own; both it and torch bring this one
    from typing_extensions import TypedDict


class DrawResult(TypedDict):
    available: int
    calibration: list[Sample]
    evaluation: list[Sample]


class Repair(TypedDict):
    """One change that averted a known fault."""

    repair: str
    module: str
    node: str
    detail: str


class CpuOp(TypedDict):
    """An op that the backend left to ExecuTorch's own kernels."""

    op: str
    module: str
    reason: str
    count: int


class LowerResult(TypedDict):
    outputs: list[str]
    unused_weights: list[str]
    repairs: list[Repair]
    cpu_ops: list[CpuOp]


class RunResult(TypedDict):
    answered: int
    not_run: str | None


class Closeness(TypedDict):
    """Of one output to its reference, over all the samples."""

    sqnr_db: float
    cosine: float
    nan: int
    inf: int


class Scores(TypedDict):
    """Against the labels. The first metric is the one that gates judge."""

    samples: int
    scored_samples: int
    metrics: dict[str, float]


class Comparison(Scores):
    """One form of the model against another, on the same samples."""

    reference_metrics: dict[str, float]
    sqnr_db: float
    outputs: dict[str, Closeness]


class Layer(TypedDict):
    """One quantized op by itself, fed with the float model's values."""

    module: str
    node: str
    op: str
    sqnr_db: float


class WorstSample(TypedDict):
    id: str
    sqnr_db: float
    picture: str | None


class CompareResult(TypedDict):
    float: Scores
    why_no_metric: str | None
    quantized: Comparison | None
    """The quantized graph against the float model."""
    pte: Comparison | None
    """The file against the float model."""
    lowering: Comparison | None
    """The file against the quantized graph."""
    layers: list[Layer]
    worst_samples: list[WorstSample]


class Accuracy(CompareResult):
    not_run: str | None
    """Why the file could not be run on this host."""
