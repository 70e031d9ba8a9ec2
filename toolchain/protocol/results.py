"""What each stage gives. Most of it goes into the manifest as it is, so keys may only be added."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic cannot read Python 3.11's own

from toolchain.catalog.budgets import Reading
from toolchain.protocol.jobs import Normalization, Sample, Traced

# Below this, a sample's error is at least half as strong as its signal.
RUINED_SAMPLE_DB = 3.0
FAITHFUL_DB = 40.0  # of an exported graph against its module

OutputKindName = Literal["values", "probabilities", "logits", "decisions", "ranking", "ids"]


class DrawResult(TypedDict):
    available: int
    calibration: list[Sample]
    evaluation: list[Sample]
    licenses: dict[str, str]
    truncated: list[int]  # the indexes of the samples that the loader cut short
    preprocessing: dict[str, Any] | None
    labels: list[str] | None
    label_ids: list[int] | None  # that the data gives those classes, where it numbers them itself
    normalization: Normalization | None  # that the loader leaves to the model


class MethodRecord(TypedDict):
    """What the file itself does not say of a method."""

    name: str
    inputs: list[str]
    outputs: list[str]
    dynamic: dict[str, dict[str, list[int]]]
    """The least and the most of each axis that varies, by input."""
    state: list[str]
    """The buffers that it reads or writes."""
    has_layers: bool


class TraceResult(TypedDict):
    traced: Traced
    methods: list[MethodRecord]
    outputs: list[str]
    unused_weights: list[str]
    is_a_transformer: bool
    labels: list[str] | None  # of a stated task, in the model's own order


class Trial(TypedDict):
    """One plan that the search ran as a quantized graph."""

    step: str
    """The pass that proposed it."""
    share: float
    """Its loss on the held-out samples, where 1 is all that the gates allow."""
    cost: float
    """Its estimated time, where 1 is that of the first plan."""
    wide_share: float
    is_kept: bool


class SearchRecord(TypedDict):
    aim: float | None
    """The share that `auto` aimed at. None at a stated precision."""
    fitted: int
    """The calibration samples that the passes were fitted to."""
    held_out: int
    """Those that they were tried on."""
    trials: list[Trial]
    """The last that is kept was chosen."""


class PlanResult(TypedDict):
    search: SearchRecord | None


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
    splits: NotRequired[bool]
    """It lies between two partitions."""


class Traffic(TypedDict):
    """What one call moves between an NPU and main memory, by its compiler's count."""

    read_bytes: int
    spilled_bytes: int
    """Intermediate values that do not fit the on-chip memory, and are written out."""


class LowerResult(TypedDict):
    repairs: list[Repair]
    cpu_ops: list[CpuOp]
    float_weights: float
    wide_share: float
    cache_bytes: int | None
    idle_overrides: list[str]
    traffic: dict[str, Traffic]


class Part(TypedDict):
    """Some places along one axis of an output, or along several that are read as one."""

    name: str
    kind: OutputKindName
    axis: int
    sizes: list[int]
    places: list[int]


class ReferenceResult(TypedDict):
    evaluated: int
    unusual: list[Sample]  # those with a rare event, the strongest first
    usual: dict[str, list[float]]  # what counts as one, for each output and part
    parts: dict[str, list[Part]]
    reading: Reading


class RunResult(TypedDict):
    without_a_result: int  # samples on which a driver strays from the recorded calls


class Culprit(TypedDict):
    """An op that the backend gets wrong."""

    module: str
    node: str
    place: str
    """The op, its module and its line."""
    fault: str


class LocateResult(TypedDict):
    culprits: list[Culprit]
    is_cured: bool


class Closeness(TypedDict):
    """Of one output to its reference, over all the samples."""

    sqnr_db: float
    cosine: float
    nan: int
    inf: int
    kind: NotRequired[OutputKindName]
    """The last three are judged by their decisions alone."""
    run: NotRequired[str]
    """The extra run that these figures are of, such as the one at the least sizes."""
    part_of: NotRequired[str]
    """The output that this is a part or a slice of."""
    budget: NotRequired[list[str]]
    """The gates that judge it where the recipe states none."""
    regret: NotRequired[float]
    """In points, where it is read as class scores."""
    worst_regret: NotRequired[float]
    """What the worst sample alone adds to that."""
    peaks: NotRequired[int]
    """The reference's rare or confident values, also on the samples that were picked for them."""
    lost_peaks: NotRequired[int]
    reference_nan: NotRequired[int]
    median_db: NotRequired[float]
    worst_db: NotRequired[float]
    ruined_samples: NotRequired[int]
    varying_db: NotRequired[float | None]
    """The SQNR of what differs between samples. None where next to nothing does."""
    decisions: NotRequired[int]
    other_decisions: NotRequired[int]
    kl: NotRequired[float]
    """Of logits: the mean KL divergence from the reference, in nats."""
    top1_agreement: NotRequired[float]
    tokens: NotRequired[int]
    graph_db: NotRequired[float]
    """For a file: the SQNR of its quantized graph on the same samples."""
    graph_other_decisions: NotRequired[int]


class Scores(TypedDict):
    """Against the labels."""

    samples: int
    scored_samples: int
    metrics: dict[str, float]
    gated: NotRequired[str | None]
    """The metric that gates judge."""
    intervals: NotRequired[dict[str, list[float]]]
    """The 95% interval of each."""


class Comparison(Scores):
    """One form of the model against another, on the same samples."""

    reference_metrics: dict[str, float]
    sqnr_db: float
    outputs: dict[str, Closeness]
    drop_interval: NotRequired[list[float]]
    """The 95% interval of how far the gated metric falls behind the reference's."""
    regret: NotRequired[float]
    """In points, reading the first output as class scores."""
    regret_interval: NotRequired[list[float]]
    agreement: NotRequired[float]
    """Of a detector: its AP50 against the detections that the float model is sure of."""
    agreement_interval: NotRequired[list[float]]
    detections: NotRequired[int]
    """How many those are."""
    is_of_classes: NotRequired[bool]
    """The first output has the shape and the spread of a classifier's."""
    driven_db: NotRequired[float]
    """The median SQNR when the driver runs freely on this form of the model."""
    spread_db: NotRequired[list[float]]
    """Each sample's least SQNR, from the worst up; of many samples, evenly spaced ones."""


class Layer(TypedDict):
    """One quantized op by itself, fed with the float model's values."""

    module: str
    node: str
    op: str
    sqnr_db: float
    bits: NotRequired[int]
    """Of its input."""


class WorstSample(TypedDict):
    id: str
    sqnr_db: float
    picture: str | None


class Texts(TypedDict):
    """What the float model and the file write for one sample."""

    id: str
    float: str
    pte: str


class CompareResult(TypedDict):
    float: Scores
    why_no_metric: str | None
    quantized: Comparison | None
    """The quantized graph against the float model."""
    pte: Comparison | None
    """The file against the float model."""
    lowering: Comparison | None
    """The file against the quantized graph."""
    picked: NotRequired[Comparison | None]
    """The file against the float model, on the graph's worst samples and float's most unusual."""
    export_db: NotRequired[float]
    """The SQNR of the exported graph, before it is quantized, on the worst sample."""
    layers: list[Layer]
    """The worst ones."""
    layer_errors: NotRequired[list[Layer]]
    """Each quantized layer that has weights, in the model's order."""
    worst_samples: list[WorstSample]
    classes: NotRequired[int | None]
    """How many a classifier chooses from."""
    driven_db: NotRequired[float | None]
    """The median SQNR when the driver runs freely on the file."""
    texts: NotRequired[list[Texts]]


class Shown(TypedDict):
    """The answer to one input of `ptebuild run`."""

    input: str
    lines: list[str]  # for a person
    values: dict[str, Any]  # for a program
    picture: str | None  # its file


class AnswerResult(TypedDict):
    answers: list[Shown]


class SurveyResult(CompareResult):
    worst: list[Sample]


class Accuracy(CompareResult):
    not_run: str | None
    """Null since 0.2.0, in which a file that does not run is an error."""
