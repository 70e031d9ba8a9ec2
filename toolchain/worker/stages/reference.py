"""Run the user's own module, whose answers every file is judged against.

Those answers also show the parts of each output, and the samples that hold a rare event.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from toolchain.protocol import answers_file, calls_file
from toolchain.protocol.jobs import ReferenceJob, Sample
from toolchain.protocol.results import Part, ReferenceResult
from toolchain.protocol.signatures import FEW_SAMPLES
from toolchain.worker.core.calls import Call, Inputs, Run
from toolchain.worker.core.determinism import quick_kernels
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.core.trees import load_tree, save_tree
from toolchain.worker.driving.free_run import Performer
from toolchain.worker.driving.rehearsal import CALLS_NOTHING, Rehearsal
from toolchain.worker.driving.runs import Evaluation, judged_answers, save_runs
from toolchain.worker.export.stored import Exported
from toolchain.worker.measure.output_parts import parts_of
from toolchain.worker.measure.rarity import Usual, usual_of
from toolchain.worker.measure.readings import class_label, reading_for
from toolchain.worker.measure.views import Views
from toolchain.worker.models.building import Built
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.stages.set_up import set_up_torch

_MOST_UNUSUAL = 4

Ends = dict[str, list[float]]  # the least and the most of each output and part, on one sample


def run(job: ReferenceJob, context: Context) -> ReferenceResult:
    set_up_torch()
    exported = Exported(job["graphs"], context.work)
    module = _Module(job, context, built := exported.built)
    evaluated = module.keep_answers(job["samples"], job["most_bytes"])
    result = ReferenceResult(
        evaluated=len(evaluated), unusual=[], usual={}, parts={}, reading="tokens"
    )
    if built.task.token_outputs:  # its scores have one scale, and KL weighs each token
        return result
    methods = exported.methods()
    result["parts"] = parts_of(methods, module.traced, module.onednn, map(module.read, evaluated))
    views = Views(methods, module.traced, result["parts"])
    answers, is_driven = map(module.read, evaluated), bool(job["script"]["driver"])
    result["reading"] = reading_for(job["graphs"]["model"], built.task, views, answers, is_driven)
    if result["reading"] == "frames":
        return result

    def ends_of_spare(share: Sequence[Sample]) -> Iterator[Ends]:
        return (_ends(views, performed) for performed in module.perform(share))

    spare = job["spare"][: len(evaluated)] if len(evaluated) < len(job["samples"]) else job["spare"]
    ends = [_ends(views, module.read(sample)) for sample in evaluated]
    ends += fan_out(ends_of_spare, spare, context) if spare else ()
    usual = _usual(ends, views, result["parts"])
    result["usual"] = {name: list(it) for name, it in usual.items()}
    result["unusual"] = _most_unusual([*evaluated, *spare], ends, usual)
    module.keep_answers([it for it in result["unusual"] if it not in evaluated], None)
    return result


class _Module:
    def __init__(self, job: ReferenceJob, context: Context, built: Built) -> None:
        self._job, self._context, script = job, context, job["script"]
        self.traced, self.onednn = script["traced"], job["graphs"]["onednn"]
        self._rehearsal = Rehearsal(
            built, script["driver"], self.traced["signatures"], script["seed"], context
        )

    def _record(self, inputs: Inputs, index: int) -> list[Call]:
        if not (calls := self._rehearsal.calls_of(inputs, index)):
            raise RecipeMismatch(CALLS_NOTHING)
        save_runs([Run(calls)], self._context.out / calls_file(index))
        return calls

    def perform(self, share: Sequence[Sample]) -> Iterator[dict[str, Any]]:
        script, context = self._job["script"], self._context
        performer = Performer(script, context)
        evaluation = Evaluation(script, self._job["samples"], context)
        for scripted in evaluation.each(share, self._record if script["driver"] else None):
            runner, known = self._rehearsal.runner, self._rehearsal.answers
            self._rehearsal.answers = []
            with quick_kernels(self.onednn):
                if not known or self.traced["sizes"]:
                    known = list(judged_answers(runner, scripted.runs))
                performed = performer.from_answers(known, runner, scripted, shows=True)
            yield performed | {"label": class_label(scripted.loaded.label)}

    def keep_answers(self, samples: list[Sample], most_bytes: int | None) -> list[Sample]:
        """Gives the samples that there was room for."""

        def write(share: Sequence[Sample]) -> Iterator[int]:
            for sample, performed in zip(share, self.perform(share), strict=True):
                save_tree(performed, self._files(sample)[0])
                yield sum(it.stat().st_size for it in self._files(sample) if it.exists())

        done = total = 0
        with closing(fan_out(write, samples, self._context)) as sizes:
            for done, size in enumerate(sizes if samples else (), 1):
                if most_bytes and (total := total + size) > most_bytes and done >= FEW_SAMPLES:
                    break
        wanted = {file for it in samples[:done] for file in self._files(it)}
        for file in self._context.out.iterdir() if done < len(samples) else ():
            if file not in wanted:  # a helper was ahead
                file.unlink()
        return samples[:done]

    def _files(self, sample: Sample) -> list[Path]:
        return [self._context.out / it(sample["index"]) for it in (answers_file, calls_file)]

    def read(self, sample: Sample) -> dict[str, Any]:
        return load_tree(self._files(sample)[0])


def _ends(views: Views, performed: dict[str, Any]) -> Ends:
    ends = {}
    for name, view in views.of(performed).items():
        if view.kind.name in ("values", "probabilities") and not view.run:
            values = torch.cat([it.flatten() for it in view.tensors]).double()
            if (finite := values[values.isfinite()]).numel():
                ends[name] = [float(finite.min()), float(finite.max())]
    return ends


def _usual(ends: list[Ends], views: Views, parts: dict[str, list[Part]]) -> dict[str, Usual]:
    kinds = {name: it.name for name, it in views.kinds.items()}
    kinds |= {f"{name}[{it['name']}]": it["kind"] for name in parts for it in parts[name]}
    found = {
        name: usual_of(
            [it[name] for it in ends if name in it], are_probabilities=kind == "probabilities"
        )
        for name, kind in kinds.items()
    }
    return {name: it for name, it in found.items() if it}


def _most_unusual(samples: list[Sample], ends: list[Ends], usual: dict[str, Usual]) -> list[Sample]:
    excesses = [max((usual[name].excess(*it[name]) for name in it), default=0) for it in ends]
    ranked = sorted(zip(excesses, samples, strict=True), key=lambda it: -it[0])
    return [sample for excess, sample in ranked[:_MOST_UNUSUAL] if excess > 1]
