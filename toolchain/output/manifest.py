"""manifest.json. All that may differ between two builds of one recipe is under `run`."""

import json
from math import nan
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, StringConstraints
from typing_extensions import TypedDict

from toolchain.catalog.metrics import metric_named
from toolchain.errors import UsageError, VerificationError
from toolchain.output.pte_facts import PteFacts
from toolchain.output.run import Run
from toolchain.output.tokens import pooled_tokens, token_outputs
from toolchain.protocol.results import (
    Accuracy,
    CpuOp,
    Culprit,
    MethodRecord,
    Repair,
    Scores,
    SearchRecord,
    Traffic,
    Trial,
)
from toolchain.recipe.described import WithDocstrings
from toolchain.recipe.fields import JSON_SCHEMA_DIALECT
from toolchain.recipe.lock import first_fault

MANIFEST_FILE = "manifest.json"
RECIPE_FOLDER = "recipe"
ASSETS_FOLDER = "assets"
CPU_REPAIR = "cpu"  # of an op that the backend was found to get wrong
_KEPT_STAGES = {"plan": "plans", "calibrate": "ranges"}  # with their folders

LostIn = Literal["export", "quantization", "lowering"]
Status = Literal["passed", "gate-failed", "error"]
# A manifest can come from a stranger, and these become paths.
_FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


class GateResult(_Part):
    gate: str
    passed: bool
    detail: str
    is_floor: bool = False
    """It applies because the recipe sets no such gate."""
    is_budget: bool = False
    """It is the task's own, and applies because the recipe sets no accuracy gate."""
    lacks_a_metric: bool = False
    """It fails because there is nothing for it to judge."""


class Rung(_Part):
    precision: str
    status: Status
    bytes: int | None
    sqnr_db: float | None
    problems: list[str]
    wide_share: float | None = None


class SourceFacts(TypedDict):
    origin: NotRequired[str]
    version: NotRequired[str]
    sha256: str
    size: NotRequired[int]


class Builder(TypedDict):
    version: str
    worker_sha256: str


class Artifact(_Part):
    file: _FileName
    target: str
    backend: str
    soc: str | None
    precision: str
    status: Status
    bytes: int | None = None
    sha256: str | None = None
    partitions: int | None = None
    sqnr_db: float | None = None
    stages: dict[str, _FileName] = {}
    """The sha256 of the plan, of its ranges (under `calibrate`), and of the file."""
    error: str | None = None
    gates: list[GateResult] = []
    lost_in: LostIn | None = None
    rungs: list[Rung] = []
    """Each precision that `auto` tried."""
    repairs: list[Repair] = []
    cpu_ops: list[CpuOp] = []
    methods: list[MethodRecord] = []
    libraries: list[str] = []
    """ExecuTorch's backends and kernel libraries that the app has to link."""
    judged_twin: str | None = None
    """The sha256 of the file that was run in this one's place. It does not share weights."""
    outputs: list[str] = []
    unused_weights: list[str] = []
    evaluation: Accuracy | None = None
    pte: PteFacts | None = None
    float_weights: float | None = None
    """The share of the weights that are not quantized, from 0 to 1."""
    wide_share: float | None = None
    """The percentage of multiply-accumulates whose input has more than 8 bits."""
    cache_bytes: int | None = None
    """The memory that a KV cache needs, whether the file holds it or the app."""
    search: SearchRecord | None = None
    """The plans that were tried on the way to this one."""
    advice: list[str] = []
    """What to do about a file that was refused."""
    idle_overrides: list[str] = []
    """Those that change nothing."""
    traffic: dict[str, Traffic] = {}
    """By method, where the compiler counts it."""
    culprits: list[Culprit] = []
    """Of a file that failed: the ops that the backend gets wrong."""

    @property
    def label(self) -> str:
        return f"{self.target}:{self.soc}" if self.soc else self.target

    def file_of(self, stage: str) -> str | None:
        digest = self.stages.get(stage)
        return f"{_KEPT_STAGES[stage]}/{digest[:16]}.json" if digest else None

    @property
    def ranges_file(self) -> str | None:
        return self.file_of("calibrate")

    @property
    def stage_files(self) -> dict[str, str]:
        """The sha256 of each file that the output keeps of the way to this one."""
        return {file: self.stages[it] for it in _KEPT_STAGES if (file := self.file_of(it))}

    @property
    def chosen_trial(self) -> Trial | None:
        return chosen_trial(self.search)

    @property
    def worst_spill(self) -> tuple[int, str] | None:
        """The bytes, and the method that spills them."""
        return max(((it["spilled_bytes"], name) for name, it in self.traffic.items()), default=None)

    @property
    def problems(self) -> list[str]:
        failed = [f"{it.gate}: {it.detail}" for it in self.gates if not it.passed]
        ops = [f"the first op at fault is {it['place']}" for it in self.culprits[:1]]
        return [self.error, *ops] if self.error else [*failed, *ops]

    @property
    def metric(self) -> str | None:
        """The main metric beside the float model's: the graph's, if it saw more than the file."""
        if not self.evaluation or not (figures := self.evaluation["pte"]):
            return None
        whose = ""
        if (graph := self.evaluation["quantized"]) and graph["samples"] > figures["samples"]:
            figures, whose = graph, " on the graph"
        name = metric_named(gated := gated_metric(figures)).headline or gated
        if name == gated and (outputs := token_outputs(self.evaluation["pte"])):
            kl, _, tokens = pooled_tokens(outputs.values())
            return f"KL {kl:.3g} ({tokens:,} tokens)"
        if name is None and "agreement" in figures:
            return f"agreement {figures['agreement']:.3g} ({figures['samples']} samples{whose})"
        if name is None:
            return None
        value, reference = (figures[it].get(name, nan) for it in ("metrics", "reference_metrics"))
        counted = f"{figures['scored_samples']} samples{whose}"
        return f"{name} {value:.4g} (float {reference:.4g}, {counted})"


class Drawn(_Part):
    samples: list[str] = []
    """Their positions, as in `#12`, or their names if the recipe says `private: false`."""
    inputs_sha256: str | None = None
    sample_sha256: list[str] = []
    truncated: list[str] = []
    """The samples that were too long for the model, and were cut."""


class Evaluation(Drawn):
    waived: bool = False
    floor_samples: list[str] = []
    """Calibration samples that stood in, since no others were left."""


class Manifest(_Part):
    format: Literal[1] = 1
    name: _FileName
    seed: int
    builder: Builder
    toolchain: dict[str, str | None]
    left_out: list[str] = []
    """The wheels that the lock names and the environment does not hold."""
    licenses: dict[str, str] = {}
    """Of the installed wheels, as each states it."""
    sources: dict[str, SourceFacts]
    recipe_files: dict[str, str]
    """The sha256 of each file in the recipe folder."""
    assets: dict[_FileName, str] = {}
    """The sha256 of each file in the assets folder, such as the tokenizer's."""
    preprocessing: dict[str, Any] | None = None
    """How the loader turns a sample into the inputs, if it says so."""
    task: str | None = None
    decoding: dict[str, Any] | None = None
    """How the outputs hold the answer, where the task alone does not say."""
    labels: list[str] | None = None
    """The names that the loader has for the classes."""
    app: dict[str, str] = {}
    """What the recipe says of the app that loads the files."""
    all_targets: list[str]
    """Of the recipe, whether they were built here or not."""
    calibration: Drawn
    evaluation: Evaluation
    artifacts: list[Artifact]
    run: Run

    @property
    def passed(self) -> bool:
        return all(artifact.status == "passed" for artifact in self.artifacts)

    @property
    def recipe_file(self) -> str:
        return f"{RECIPE_FOLDER}/{self.name}.yaml"

    @property
    def lock_file(self) -> str:
        return f"{RECIPE_FOLDER}/{self.name}.lock"

    def text(self) -> str:
        return json.dumps(self.model_dump(), indent=2) + "\n"


def chosen_trial(search: SearchRecord | None) -> Trial | None:
    return next((it for it in reversed(search["trials"] if search else []) if it["is_kept"]), None)


def gated_metric(scores: Scores) -> str | None:
    """Outputs of 0.1.0 and 0.2.0 do not name it, and list it first."""
    return scores.get("gated", next(iter(scores["metrics"]), None))


def manifest_schema() -> dict[str, Any]:
    schema = Manifest.model_json_schema(schema_generator=WithDocstrings)
    return {"$schema": JSON_SCHEMA_DIALECT, **schema}


def read_manifest(folder: Path) -> Manifest:
    file = folder / MANIFEST_FILE
    if not file.is_file():
        if (folder / "SHA256SUMS").is_file():
            raise VerificationError(f"{file} is missing.")
        inside = sorted(folder.glob(f"*/{MANIFEST_FILE}"))
        hint = f"Did you mean {inside[0].parent}?" if inside else "Name one, such as dist/resnet18."
        raise UsageError(f"{folder} is not a build's output: it has no {MANIFEST_FILE}. {hint}")
    try:
        return Manifest.model_validate(json.loads(file.read_bytes()))
    except (ValueError, RecursionError) as error:
        message = f"{file} is damaged, or from a newer ptebuild: {first_fault(error)}"
        raise VerificationError(message) from error
