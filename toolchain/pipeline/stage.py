"""What a stage is, the attempt that it is taken for, and the results that it may read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from toolchain.pipeline.jobs import Jobs, draft_of
from toolchain.pipeline.scheduler import Spread
from toolchain.pipeline.searching import AIMS, can_search, search_for
from toolchain.pipeline.stage_store import StageResult
from toolchain.pipeline.units import Unit
from toolchain.protocol.jobs import Driver, Job, LockedSdk, OnADevice, Plan, Search, StageName
from toolchain.protocol.signatures import FEW_SAMPLES, FEW_TEXTS
from toolchain.recipe.schema import Recipe

Values = TypeVar("Values")


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One file at one precision."""

    recipe: Recipe
    jobs: Jobs
    unit: Unit
    precision: str
    aim: float | None = None  # of `auto`'s search, as a share of what the gates allow
    plan: str | None = None  # the sha256 of a result that is taken in place of a search
    on_cpu: tuple[str, ...] = ()  # nodes that the backend is not given
    device: OnADevice | None = None  # it has the file already, and runs it
    runs_on_all: bool = False  # the file and the graph, even where one would run on a few

    @property
    def most_runs(self) -> int | None:
        """Of the evaluation samples, for the file. The quantized graph then takes the rest."""
        data = self.recipe.data
        is_slow = self.unit.target.described.is_emulated and data.evaluation is None
        few = FEW_TEXTS if self.writes_tokens else FEW_SAMPLES
        return data.pte_evaluation or (few if is_slow and not self.runs_on_all else None)

    @property
    def writes_tokens(self) -> bool:
        """So each sample takes many calls, and holds many answers."""
        return self.recipe.model.described_task.reading == "tokens"

    @property
    def most_simulated(self) -> int | None:
        """A language model's graph is far slower than its file, and only explains a failure."""
        is_slow = self.recipe.model.described_task.gives_text and not self.device
        is_spared = is_slow and not (self.runs_on_all or self.most_runs)
        return FEW_SAMPLES if is_spared else None

    @property
    def draft(self) -> Plan:
        has = (
            ["trials", *(["an aim"] if self.aim else [])]
            if can_search(self.recipe, self.unit)
            else []
        )
        return draft_of(self.unit.target, self.precision, self.on_cpu, has)

    @property
    def is_static(self) -> bool:
        return self.draft["quantization"]["kind"] == "static"

    @property
    def search(self) -> Search | None:
        if not (self.is_static and can_search(self.recipe, self.unit)):
            return None
        return search_for(self.recipe, self.unit, self.precision, has_an_aim=bool(self.aim))

    @property
    def driver(self) -> Driver | None:
        return self.jobs.driver(self.unit.target.described)

    @property
    def sdk(self) -> LockedSdk | None:
        return self.jobs.sdk(self.unit.target.described)


@dataclass(frozen=True, kw_only=True)
class Stage(Generic[Values]):
    name: StageName
    after: "tuple[Stage[Any], ...]"
    job: "Callable[[Attempt, Results], Job]"  # it sees the results of `after`, and no others
    is_needed: Callable[[Attempt], bool] = lambda attempt: True
    subject: Callable[[Attempt], str | None] = lambda attempt: attempt.unit.label
    spread: Callable[[Attempt], Spread] = lambda attempt: "one"
    is_of_the_float_model: bool = False
    journal: Callable[[Any], Job | None] = lambda job: None  # what its steps on the way follow from

    def slot(self, attempt: Attempt) -> str:
        """What this step is called, whatever the precision."""
        return self._words(attempt, None)

    def label(self, attempt: Attempt) -> str:
        return self._words(attempt, attempt.precision)

    def _words(self, attempt: Attempt, precision: str | None) -> str:
        if not (subject := self.subject(attempt)):
            return self.name
        if self.is_of_the_float_model:
            return f"{self.name} {subject}"
        again = f"with {len(attempt.on_cpu)} on the CPU" if attempt.on_cpu else None
        is_tighter = precision and attempt.aim and attempt.aim < AIMS[0]
        aim = f"at {100 * attempt.aim:.2g}% of the budget" if is_tighter and attempt.aim else None
        return " ".join(filter(None, (self.name, subject, precision, aim, again)))


@dataclass(frozen=True)
class Results:
    by_name: Mapping[StageName, StageResult[Any]] = field(default_factory=dict)

    def __contains__(self, stage: Stage[Any]) -> bool:
        return stage.name in self.by_name

    def __getitem__(self, stage: Stage[Values]) -> StageResult[Values]:
        return self.by_name[stage.name]

    def only(self, stages: tuple[Stage[Any], ...]) -> "Results":
        return Results({it.name: self[it] for it in stages if it in self})
