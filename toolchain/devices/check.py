"""`ptebuild device`: run an output's files on a device, and judge their answers."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from toolchain.devices import bundle
from toolchain.devices.adb import find_device
from toolchain.devices.choice import chosen, fits
from toolchain.devices.evaluation import DeviceEvaluation
from toolchain.devices.results import Results, properties_in
from toolchain.devices.token_rates import token_rates
from toolchain.devices.tools import EMULATOR, runner_at, tools_for
from toolchain.devices.verdict import Checked, Verdict, checked
from toolchain.devices.visit import visit
from toolchain.errors import UsageError
from toolchain.executors.choose import ExecutorName
from toolchain.output.interface import file_of
from toolchain.output.manifest import Artifact
from toolchain.output.verify import verify_folder
from toolchain.pipeline.reopening import reopen
from toolchain.progress import Progress
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore


@dataclass(frozen=True, kw_only=True)
class DeviceOptions:
    targets: Sequence[str] = ()
    runner: Path | None = None
    qnn: str | None = None
    max_latency_ms: float | None = None
    sources: Mapping[str, Path] = field(default_factory=dict)
    executor: ExecutorName = "auto"
    offline: bool = False


class DeviceCheck:
    def __init__(self, folder: Path, options: DeviceOptions, progress: Progress) -> None:
        self._folder, self._options, self._progress = folder, options, progress
        self._manifest, self._cache = verify_folder(folder), Cache.default()
        self._artifacts = chosen(self._manifest, options.targets)

    def over_adb(self, serial: str | None, *, leaves_nothing: bool) -> Verdict:
        device = find_device(serial)
        properties = properties_in(device.shell(bundle.READ_PROPERTIES))
        fitting, runner = self._fitting(properties), runner_at(self._options.runner)
        if properties["abi"] and properties["abi"] != runner.abi:
            raise UsageError(
                f"The runner is for {runner.abi}, and {device.serial} is {properties['abi']}. Name "
                "another --runner, or use another device."
            )
        evaluation = self._evaluation(fitting)
        tools = tools_for(fitting, runner, self._options.qnn, evaluation.inputs)
        turn = f"device-{hashlib.sha256(device.serial.encode()).hexdigest()[:16]}"
        with self._cache.scratch() as scratch:
            files = bundle.assemble(evaluation, self._manifest, tools, scratch)
            seconds = evaluation.inputs.recipe.limits.stage_timeout * len(fitting)
            results = scratch / "results"
            with self._cache.exclusive(turn, self._progress):
                visit(
                    device,
                    files,
                    results,
                    self._progress,
                    seconds=seconds,
                    leaves_nothing=leaves_nothing,
                )
            return self._judge(Results(results), properties, fitting)

    def save_bundle(self, folder: Path) -> None:
        if folder.resolve().is_relative_to(self._folder.resolve()):
            raise UsageError(f"--bundle {folder} lies inside the output; choose another folder.")
        bundle.require_room_for_a_bundle(folder)
        runner, evaluation = runner_at(self._options.runner), self._evaluation(self._artifacts)
        tools = tools_for(self._artifacts, runner, self._options.qnn, evaluation.inputs)
        with self._cache.scratch() as scratch:
            files = bundle.assemble(evaluation, self._manifest, tools, scratch)
            bundle.save(files, self._manifest.name, folder)

    def from_results(self, folder: Path) -> Verdict:
        results = Results(folder)
        properties = results.properties()
        return self._judge(results, properties, self._fitting(properties))

    def _fitting(self, properties: Mapping[str, str]) -> list[Artifact]:
        soc = properties["soc"]
        fitting = [it for it in self._artifacts if fits(it, soc)]
        others = dict.fromkeys(it.soc for it in self._artifacts if it.soc)
        if others and not any(it.soc for it in fitting):
            has = f"has the SoC {soc}" if soc else "names no SoC in ro.soc.model"
            wrong = f"The device {has}, and the NPU files are for {', '.join(others)}."
            if not fitting:
                raise UsageError(f"{wrong} Use such a device, or build for this one.")
            self._progress.note(f"{wrong} Only the CPU is checked.")
        return fitting

    def _evaluation(self, artifacts: Sequence[Artifact]) -> DeviceEvaluation:
        options = self._options
        store = SourceStore(self._cache, self._progress, options.offline)
        inputs, units = reopen(self._folder, self._manifest, artifacts, options.sources, store)
        return DeviceEvaluation(
            folder=self._folder,
            manifest=self._manifest,
            inputs=inputs,
            units=units,
            artifacts=artifacts,
            executor=options.executor,
        )

    def _judge(
        self, results: Results, properties: dict[str, str], artifacts: list[Artifact]
    ) -> Verdict:
        if absent := [it.file for it in artifacts if not results.has(it)]:
            raise UsageError(
                f"The results lack {', '.join(absent)}. Name the output and the --target that the "
                "bundle was made with."
            )
        files = {
            it.file: Checked(it, "error", error)
            for it in artifacts
            if (error := results.failure(it, self._manifest))
        }
        answered = [it for it in artifacts if it.file not in files]
        measured = [results.measured(it) for it in answered]
        answers = {it.file: results.answers(it) for it in answered}
        judgements = self._evaluation(answered).judge(answers) if answered else []
        for artifact, judgement, timed in zip(answered, judgements, measured, strict=True):
            chunk = file_of(artifact, self._manifest)["constants"].get("get_chunk_len")
            files[artifact.file] = replace(
                checked(artifact, judgement, timed, self._options.max_latency_ms),
                tokens_per_second=token_rates(self._manifest.task, timed.latencies, chunk),
            )
            if judgement.has_no_metric:
                self._progress.note(
                    f"{artifact.label}: the driver's calls depend on the answers, and a device "
                    "gets recorded ones. Each answer was judged, and no metric."
                )
        if properties["abi"] == EMULATOR and any(it.soc for it in artifacts):
            self._progress.note("This is QNN's emulator, whose times say nothing of an NPU.")
        return Verdict(self._manifest.name, properties, [files[it.file] for it in artifacts])
