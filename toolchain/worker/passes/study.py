"""What a pass searches in: the model, the plan so far, and the calibration samples."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from toolchain.protocol import JOURNAL_SUFFIX, digest
from toolchain.protocol.jobs import Plan, PlanJob, Sample
from toolchain.protocol.signatures import SAMPLES_WITH_EXTRA_RUNS, varying_axes
from toolchain.worker.core.calls import Run
from toolchain.worker.core.journal import Journal
from toolchain.worker.data.samples import Samples
from toolchain.worker.driving.rehearsal import EXTREMES, Rehearsal
from toolchain.worker.driving.runs import for_a_target, in_a_row
from toolchain.worker.export.stored import Exported
from toolchain.worker.passes.accuracy.trials import Trials
from toolchain.worker.passes.applying import Quantizing, passes_of
from toolchain.worker.process.context import Context
from toolchain.worker.process.system import release_memory

if TYPE_CHECKING:
    from toolchain.worker.backends.base import Backend

_Value = TypeVar("_Value")


class Study:
    def __init__(self, job: PlanJob, backend: "Backend", context: Context) -> None:
        self.job, self._backend, self.context = job, backend, context
        self.plan, self.samples, self.onednn = job["draft"], job["samples"], job["graphs"]["onednn"]
        self.journal = Journal(context.out.with_suffix(JOURNAL_SUFFIX))
        self._kept: dict[tuple[object, str], Any] = {}

    @cached_property
    def exported(self) -> Exported:
        return Exported(self.job["graphs"], self.context.work)

    @cached_property
    def trials(self) -> Trials:
        """They need the job's `search`."""
        return Trials(self)

    def quantizing(self, plan: Plan | None = None) -> Quantizing:
        """A copy of the methods, by default with all that the plan says so far."""
        return Quantizing(self.exported.methods(), self._backend, plan or self.plan)

    def observed(self) -> Quantizing:
        return self.quantizing().observe()

    def once(self, work: Callable[["Study"], _Value]) -> _Value:
        """For what several passes need. It is done again after one has changed the float graph."""
        changes = (use.found for it, use in passes_of(self.plan, self._backend) if it.on_float)
        key = work, digest([it for it in changes if it])
        if key not in self._kept:
            self._kept.clear()
            self._kept[key] = work(self)
        value: _Value = self._kept[key]
        return value

    def forget(self) -> None:
        """Frees what `once` has kept."""
        self._kept.clear()

    def let_go_of_the_model(self) -> None:
        """A quantizer folds batch norms into a copy of the weights, and one copy is enough."""
        if not (self._is_rehearsed or self.job["search"]):
            vars(self).pop("exported", None)
            release_memory()

    @property
    def _is_rehearsed(self) -> bool:
        script = self.job["script"]
        signatures = script["traced"]["signatures"].values()
        return bool(script["driver"]) or any(any(varying_axes(it)) for it in signatures)

    def runs(self, share: Sequence[Sample], *, with_extremes: bool) -> Iterator[list[Run]]:
        script, drawn = self.job["script"], self.samples
        driver, traced, seed = script["driver"], script["traced"], script["seed"]
        samples, rehearsal = Samples(script["data"], seed, self.context), None
        if self._is_rehearsed:
            built = self.exported.built
            rehearsal = Rehearsal(built, driver, traced["signatures"], seed, self.context)
        for sample, loaded in zip(share, samples.each(share), strict=True):
            runs = [Run([loaded.call])]
            if rehearsal:
                runs = [Run(rehearsal.calls_of(loaded.inputs, sample["index"]))]
                if with_extremes and sample in drawn[:SAMPLES_WITH_EXTRA_RUNS]:
                    runs += rehearsal.at_other_sizes(runs[0].calls, EXTREMES)
            if traced["keeps_state"] and not driver:
                runs[0] = in_a_row(samples, drawn, sample)
            yield for_a_target(runs, traced)
