"""`ptebuild run`: a built file's answers, from nothing but its output folder."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from toolchain.catalog.backends import BACKENDS
from toolchain.errors import BuildError, UsageError, VerificationError
from toolchain.executors.choose import ExecutorName, choose_executor
from toolchain.output.interface import File, Interface, interface_of
from toolchain.output.manifest import ASSETS_FOLDER, Manifest, read_manifest
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.jobs import Jobs
from toolchain.pipeline.reopening import reopen
from toolchain.pipeline.scheduler import Failed, Scheduler, Step
from toolchain.pipeline.stage_store import StageStore, adopt
from toolchain.pipeline.units import Unit, roles_to_run
from toolchain.pipeline.worker_start import started_worker, tried_for
from toolchain.progress import Progress
from toolchain.protocol import jobs
from toolchain.protocol.results import Shown
from toolchain.recipe.spelling import unknown
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore

_TOKENS, _TOKENS_OF_AN_ANSWER = 64, 512  # that a language model writes by default


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    target: str | None = None
    out: Path = Path()  # for the pictures
    max_tokens: int | None = None  # that a language model writes for one text
    executor: ExecutorName = "auto"
    offline: bool = False


class Asked(NamedTuple):
    text: str  # as it was typed
    file: Path | None  # that it names

    @staticmethod
    def of(typed: str) -> "Asked":
        is_a_file = os.path.isfile(typed)  # noqa: PTH113 (a text may be too long for a name)
        return Asked(typed, Path(typed) if is_a_file else None)


def reopened(
    folder: Path,
    manifest: Manifest,
    target: str | None,
    sources: Mapping[str, Path],
    store: SourceStore,
) -> tuple[File, Inputs, list[Unit]]:
    file = _chosen(interface_of(manifest), target, folder)
    artifacts = [it for it in manifest.artifacts if it.file == file["file"]]
    return file, *reopen(folder, manifest, artifacts, sources, store, roles_of=roles_to_run)


def answers_to(
    given: Sequence[Asked],
    folder: Path,
    options: RunOptions,
    progress: Progress,
    sources: Mapping[str, Path] | None = None,
) -> list[Shown]:
    manifest = read_manifest(folder)
    interface = interface_of(manifest)
    store = SourceStore(cache := Cache.default(), progress, options.offline)
    file, inputs, units = reopened(folder, manifest, options.target, sources or {}, store)
    with cache.scratch() as work:
        _copy_checked(folder, manifest, file, work)
        questions = [_question(it, work / "questions" / str(n), work) for n, it in enumerate(given)]
        job = _job(inputs, interface, file, questions, options.max_tokens)
        step = Step(stage="answer", slot="run", label=f"run {file['file']}", job=job, spread="one")
        (work / "stages").mkdir()
        stages = StageStore(work / "stages", work)
        scheduler = Scheduler(stages, inputs.environment, progress, jobs=1, reuse=False)
        executor = tried_for(inputs, choose_executor(options.executor, progress), options.executor)
        worker = started_worker(inputs, units, executor, work, roles_to_run)
        (outcome,) = scheduler.with_worker(worker, [partial(scheduler.obtain, step)])
        assert outcome
        if isinstance(outcome, Failed):
            message = outcome.message.removeprefix("answer failed: ")
            raise (UsageError if outcome.kind == "recipe" else BuildError)(message)
        answers: list[Shown] = outcome.values["answers"]
        for each in answers:
            if picture := each["picture"]:
                each["picture"] = str(saved(outcome.path(picture), each, options.out))
        return answers


def _chosen(interface: Interface, target: str | None, folder: Path) -> File:
    """By default one that needs no emulator."""
    files = sorted(interface["files"], key=lambda it: BACKENDS[it["backend"]].is_emulated)
    if not files:
        raise UsageError(f"{folder} holds no file that passed its build.")
    named = {
        name: it
        for it in files[::-1]
        for name in (it["target"], f"{it['target']}:{it['soc']}")
        if not name.endswith(":None")
    }
    if target and target not in named:
        raise UsageError(f"--target: {unknown('target', target, named)}")
    return named[target] if target else files[0]


def _copy_checked(folder: Path, manifest: Manifest, file: File, work: Path) -> None:
    assets = {f"{ASSETS_FOLDER}/{name}": it for name, it in manifest.assets.items()}
    (work / ASSETS_FOLDER).mkdir()
    for name, sha256 in {file["file"]: file["sha256"], **assets}.items():
        if not (folder / name).is_file() or adopt(folder / name, work) != sha256:
            raise VerificationError(
                f"{folder / name} is missing or has changed. Get a fresh copy, or build it again."
            )
        if name in assets:
            (work / name).hardlink_to(work / "results" / str(sha256))


def _question(given: Asked, place: Path, work: Path) -> jobs.Question:
    name = given.text.encode(errors="replace").decode()
    if not given.file:
        return jobs.Question(name=name, file=None)
    place.mkdir(parents=True)
    copy = shutil.copyfile(given.file, place / f"input{Path(name).suffix}")
    return jobs.Question(name=name, file=Path(copy).relative_to(work).as_posix())


def _job(
    inputs: Inputs,
    interface: Interface,
    file: File,
    questions: list[jobs.Question],
    max_tokens: int | None,
) -> jobs.AnswerJob:
    made, model, backend = Jobs(inputs), inputs.recipe.model, BACKENDS[file["backend"]]
    pte, task = f"results/{file['sha256']}", model.described_task
    decoding = interface["decoding"]
    read = jobs.Read(
        outputs=1, mask=None, blank=(decoding or {}).get("blank_id"), decoding=decoding
    )
    # A file gives a list of one as that value alone.
    constants: dict[str, Any] = {
        name: [it] if isinstance(it, int) and model.hub and name.endswith("_ids") else it
        for name, it in file["constants"].items()
    }
    is_a_chat = (interface["preprocessing"] or {}).get("chat")
    default = _TOKENS_OF_AN_ANSWER if is_a_chat and not backend.is_emulated else _TOKENS
    constants |= {"get_max_new_tokens": max_tokens or default} if task.has_a_demonstration else {}
    return jobs.AnswerJob(
        runner=jobs.OnTheHost(kind="host", pte=pte, backend=backend.name, sdk=made.sdk(backend)),
        task=task.name,
        about=jobs.About(
            layout=model.layout,
            objectness=None,
            decode=made.decode(),
            labels=interface["labels"],
            label_ids=None,
            tokenizer=ASSETS_FOLDER if interface["assets"] else None,
            read=read,
        ),
        preprocessing=interface["preprocessing"],
        methods=dict(file["methods"]),
        constants=constants | model.constants,
        app_holds_the_cache=bool(task.methods) and backend.app_holds_the_cache,
        driver=made.driver(backend, "go_on" if task.has_a_demonstration else "drive"),
        loader=made.invocation("data", "loader"),
        questions=questions,
    )


def saved(picture: Path, answer: Shown, out: Path) -> Path:
    """It replaces no file."""
    stem = (
        f"{Path(answer['input']).stem}-{'boxes' if 'detections' in answer['values'] else 'regions'}"
    )
    names = (f"{stem}{f'-{it}' * (it > 1)}.jpg" for it in count(1))
    out.mkdir(parents=True, exist_ok=True)
    return Path(
        shutil.copyfile(picture, next(out / it for it in names if not os.path.lexists(out / it)))
    )
