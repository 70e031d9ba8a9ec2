"""What each stage is asked to do.

A job names its inputs by content (`inputs/<sha256>/...`, relative to the work folder), so the
digest of a job covers all that its stage reads.
"""

from typing import Any, Literal, NotRequired, TypedDict

from toolchain.catalog.passes import Kind
from toolchain.protocol.signatures import Signature

StageName = Literal[
    "draw", "trace", "plan", "lower", "share", "reference", "simulate", "survey", "run", "compare",
    "locate", "answer",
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


class Read(TypedDict):
    """How a task reads its model's answers, as a few of them show."""

    outputs: int  # how many of the first
    mask: int | None  # the input that tells a text's tokens from its padding
    blank: int | None  # where they score frames of speech, the symbol that stands for none
    decoding: dict[str, Any] | None  # what an app has to know


class About(TypedDict):
    """What a task is told about its model."""

    layout: str | None
    objectness: bool | None
    decode: Code | None
    labels: list[str] | None
    label_ids: list[int] | None
    tokenizer: str | None  # the folder
    read: Read | None  # none until the model has run


class Model(TypedDict):
    factory: Invocation | None
    exported: str | None
    weights: str | None
    methods: dict[str, Method]
    task: str  # its name in the catalog, and empty for none
    about: NotRequired[About]
    normalization: Normalization | None  # the file takes bytes, and does this itself


class Driver(TypedDict):
    code: Code
    constants: dict[str, Any]
    most_calls: int
    demonstration: NotRequired[Code]  # another driver, whose result is shown as text
    demonstrations: NotRequired[int]  # on how many samples


class Traced(TypedDict):
    """What running the model showed of its methods, and what a target's `sizes` make of them."""

    signatures: dict[str, Signature]
    sizes: dict[str, list[int]]
    constants: dict[str, Any]  # that the model brings itself
    keeps_state: bool
    read: NotRequired[Read]
    app_holds_the_cache: NotRequired[bool]


class Data(TypedDict):
    root: str
    loader: Invocation


class Sample(TypedDict):
    index: int
    id: str
    sha256: str


class Script(TypedDict):
    """How samples become calls."""

    seed: int
    data: Data
    driver: Driver | None
    traced: Traced
    recorded: dict[str, str]  # the calls, by the sample's index; without a driver, of just a few
    in_a_row: list[Sample]  # for a model with state and no driver


class Graphs(TypedDict):
    """The exported methods. Their weights are the model's, which each stage builds again."""

    seed: int
    onednn: bool
    model: Model
    file: str


class Override(TypedDict):
    module: str | None
    op: str | None
    precision: str


class Quantization(TypedDict):
    precision: str
    kind: Kind  # static, if any layer is
    observer: str | None  # None leaves it to the passes
    per_channel: bool
    overrides: list[Override]
    on_cpu: list[str]  # the nodes that the backend is not given


class PlannedPass(TypedDict):
    name: str
    options: dict[str, Any]
    found: NotRequired[Any]  # by its search


class Plan(TypedDict):
    """With the model, all that decides a file. A draft is one whose passes have not searched."""

    format: Literal[1]
    backend: str
    quantization: Quantization
    passes: list[PlannedPass]


class LockedSdk(TypedDict):
    version: str
    sha256: str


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
    shapes_may_differ: bool
    assets_from: str | None


class TraceJob(TypedDict):
    seed: int
    onednn: bool
    model: Model
    driver: Driver | None
    data: Data
    samples: list[Sample]
    recorded: list[int]  # the indexes of those whose calls are kept; `reference` keeps the others'
    sizes: list[int] | dict[str, list[int]]
    checks_the_export: bool


class Search(TypedDict):
    """For the passes that try their changes out."""

    gates: dict[str, float]  # that the recipe states; without any, the task's budget counts
    slices: dict[str, Slice]
    wider: list[str]  # the precisions that single layers may get, cheapest first
    most_trials: int


class _DraftJob(TypedDict):
    graphs: Graphs
    sdk: LockedSdk | None
    draft: Plan
    script: Script
    samples: list[Sample]


class PlanJob(_DraftJob):
    search: Search | None
    aim: float | None  # the share of what the gates allow that `auto` may use up


class LowerJob(TypedDict):
    graphs: Graphs
    sdk: LockedSdk | None
    plan: str
    soc: str | None
    options: dict[str, Any]  # the backend's own
    constants: dict[str, Any]


class ReferenceJob(TypedDict):
    graphs: Graphs
    script: Script
    samples: list[Sample]
    most_bytes: int | None  # of calls and answers; the samples past that are left out
    spare: list[Sample]  # these are only searched for rare events


class OnTheHost(TypedDict):
    kind: Literal["host"]
    pte: str
    backend: str
    sdk: LockedSdk | None


class OnADevice(TypedDict):
    kind: Literal["device"]
    answers: str | None  # with none yet, the calls are written out for it


class OnTheGraph(TypedDict):
    kind: Literal["graph"]
    graphs: Graphs
    sdk: LockedSdk | None
    plan: str


class RunJob(TypedDict):
    runner: OnTheHost | OnADevice | OnTheGraph
    script: Script
    samples: list[Sample]


class CompareJob(TypedDict):
    graphs: Graphs
    sdk: LockedSdk | None
    plan: str
    script: Script
    samples: list[Sample]
    drawn: int  # how many of the first are a fair draw; the others were picked
    reference: str  # that stage's result
    references: list[str]  # the module's answers, for each sample
    simulated: list[str]  # the quantized graph's, from the first on; none at a float precision
    answers: list[str]  # the file's; none without a file
    metric: str | None  # in the catalog; gates judge this one
    users_metric: Code | None
    slices: dict[str, Slice]


class LocateJob(_DraftJob):
    soc: str | None
    enough_db: float  # a file this close to float has no fault, however good its graph is


class Question(TypedDict):
    """One of the inputs of `ptebuild run`."""

    name: str  # as it was typed
    file: str | None  # None for a text


class AnswerJob(TypedDict):
    runner: OnTheHost
    task: str
    about: About
    preprocessing: dict[str, Any] | None
    methods: dict[str, Any]  # as interface.json has them
    constants: dict[str, Any]
    app_holds_the_cache: bool
    driver: Driver | None
    loader: Invocation  # it is called only where `preprocessing` is not ours
    questions: list[Question]


Job = (
    DrawJob | TraceJob | PlanJob | LowerJob | ReferenceJob | RunJob | CompareJob | LocateJob
    | AnswerJob
)  # fmt: skip
