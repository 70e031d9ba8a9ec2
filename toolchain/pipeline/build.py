"""`ptebuild build`: from a recipe to its output folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from toolchain.errors import PtebuildError, UsageError
from toolchain.executors.base import Executor
from toolchain.executors.choose import ExecutorName, available_cores, choose_executor
from toolchain.output.folder import Published, output_folders, publish, require_replaceable
from toolchain.output.manifest import Manifest
from toolchain.output.private_report import keep_private_report
from toolchain.output.report import REPORT_FILE
from toolchain.pipeline import explain
from toolchain.pipeline.attempts import build_unit
from toolchain.pipeline.failure import failure_of
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.locking import current_lock, fitted_to_its_repository
from toolchain.pipeline.memory_need import require_memory
from toolchain.pipeline.notes import notes_on
from toolchain.pipeline.places import remember_place
from toolchain.pipeline.publishing import privacy_of
from toolchain.pipeline.recording import record, run_facts
from toolchain.pipeline.scheduler import Scheduler
from toolchain.pipeline.stage_store import StageStore
from toolchain.pipeline.surroundings import Surroundings
from toolchain.pipeline.units import select_units
from toolchain.pipeline.worker_start import started_worker, tried_for
from toolchain.progress import Progress
from toolchain.protocol import LOG_FILE
from toolchain.recipe.load import RecipeFile
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    out: Path = Path("dist")
    executor: ExecutorName | Executor = "auto"
    targets: Sequence[str] = ()
    jobs: int | None = None
    locked: bool = False
    offline: bool = False
    no_cache: bool = False
    baseline: Path | None = None
    others_read_the_log: bool = False


@dataclass(frozen=True)
class BuildResult:
    folder: Path
    manifest: Manifest
    error: PtebuildError | None
    private_report: Path  # in the cache; it shows the worst samples, and the log lies beside it


def build_recipe(
    loaded: RecipeFile,
    options: BuildOptions,
    progress: Progress,
    around: Surroundings | None = None,
) -> BuildResult:
    """A target's failure is the result's `error`. Whatever stops all of them is raised."""
    started, recipe = datetime.now(UTC), loaded.recipe
    units = select_units(recipe, options.targets)
    require_usable_out(loaded, options.out)
    executor = choose_executor(options.executor, progress)
    jobs = options.jobs or available_cores()
    cache = Cache.default()
    inputs, baseline = _gather(loaded, options, cache, progress, around, write_lock=True)
    with cache.scratch() as work:
        scheduler = _scheduler(inputs, options, cache, work, progress, jobs)
        chains = [partial(build_unit, inputs, unit, scheduler.obtain, baseline) for unit in units]
        built = [chain() for chain in chains]
        if any(each.walk.missing for each in built):
            require_memory(inputs, units)
            executor = tried_for(inputs, executor, options.executor)
            built = scheduler.with_worker(started_worker(inputs, units, executor, work), chains)
        _history(inputs, cache).remember(scheduler.taken)
        run = run_facts(inputs, scheduler.taken, executor, started, jobs)
        whole, files = record(inputs, built, run, work)
        walks = (each.walk for each in built)
        privacy = privacy_of(inputs, walks, scheduler.withheld, work, loaded.files)
        manifest = privacy.manifest(whole)
        log = (work / LOG_FILE).read_bytes() if (work / LOG_FILE).exists() else None
        if not manifest.passed:
            log = log or b"Every stage came from the cache.\n"
            files[LOG_FILE] = privacy.log(log)
        own = keep_private_report(cache, options.out, whole, log)
        for role, path in inputs.paths.items():
            remember_place(cache, inputs.lock.sources[role].sha256, path)
        published = publish(options.out, manifest, files)
    note_dropped(published, progress)
    for note in notes_on(inputs.recipe, whole):
        progress.note(privacy.sentence(note) if options.others_read_the_log else note)
    error = failure_of(built, own if privacy.hides_samples else published.folder)
    return BuildResult(published.folder, manifest, error, own / REPORT_FILE)


def note_dropped(published: Published, progress: Progress) -> None:
    if published.dropped:
        progress.note(
            f"{published.folder} no longer holds {', '.join(published.dropped)}: an output is "
            "replaced whole, and this build did not make that. Build all targets, or give each "
            "build its own --out."
        )


def explain_recipe(
    loaded: RecipeFile,
    options: BuildOptions,
    progress: Progress,
    around: Surroundings | None = None,
) -> list[explain.Entry]:
    units, cache = select_units(loaded.recipe, options.targets), Cache.default()
    inputs, baseline = _gather(loaded, options, cache, progress, around, write_lock=False)
    history, plan = _history(inputs, cache), dict[str, explain.Entry]()
    with cache.scratch() as work:
        scheduler = _scheduler(inputs, options, cache, work, progress, jobs=1)
        for unit in units:
            walk = build_unit(inputs, unit, scheduler.obtain, baseline).walk
            for entry in explain.entries(walk, scheduler.taken, history, options.no_cache):
                plan.setdefault(entry.step, entry)
    return list(plan.values())


def _gather(
    loaded: RecipeFile,
    options: BuildOptions,
    cache: Cache,
    progress: Progress,
    around: Surroundings | None,
    *,
    write_lock: bool,
) -> tuple[Inputs, Manifest | None]:
    store = SourceStore(cache, progress, options.offline)
    around = around or Surroundings.of(loaded, options.baseline, store)
    lock = current_lock(
        loaded, store, locked=options.locked, write=write_lock, normalize=around.normalize
    )
    if loaded.recipe.model.awaits_its_layout:
        loaded = fitted_to_its_repository(loaded, lock, store)
    return Inputs(loaded.recipe, lock, around.code, loaded.local_paths(), store), around.baseline


def _scheduler(
    inputs: Inputs, options: BuildOptions, cache: Cache, work: Path, progress: Progress, jobs: int
) -> Scheduler:
    store = StageStore(cache.folder("stages"), work)
    names_samples = not options.others_read_the_log or inputs.recipe.data.private is False
    return Scheduler(
        store,
        inputs.environment,
        progress,
        jobs=jobs,
        reuse=not options.no_cache,
        names_samples=names_samples,
    )


def _history(inputs: Inputs, cache: Cache) -> explain.History:
    return explain.History(
        cache.folder("history") / f"{inputs.recipe.name}.json", inputs.environment
    )


def require_usable_out(loaded: RecipeFile, out: Path) -> None:
    require_replaceable(out, loaded.recipe.name)
    for role, path in loaded.local_paths().items():
        if out.resolve().is_relative_to(path):
            raise UsageError(f"--out {out} lies inside the {role} source; choose another folder.")
        if any(path.is_relative_to(it) for it in output_folders(out.resolve(), loaded.recipe.name)):
            raise UsageError(f"The output would replace the {role} source; choose another --out.")
