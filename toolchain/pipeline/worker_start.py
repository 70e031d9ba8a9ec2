"""Getting all that the worker needs onto this machine, and starting it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from toolchain.executors.base import Executor, Launch
from toolchain.executors.choose import ExecutorName, tried_out
from toolchain.executors.session import open_session
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.scheduler import Worker
from toolchain.pipeline.units import RolesOf, Unit, roles_for
from toolchain.protocol.events import Limits, Settings
from toolchain.recipe import schema


@contextmanager
def started_worker(
    inputs: Inputs,
    units: Sequence[Unit],
    executor: Executor,
    work: Path,
    roles_of: RolesOf = roles_for,
) -> Iterator[Worker]:
    recipe, cache = inputs.recipe, inputs.store.cache
    roles = roles_of(recipe, units)
    inputs.require_cached(roles, executor.is_ready(inputs.layers, cache))
    # A bad source shows at once, yet nothing is unpacked while the image is copied.
    for role in roles:
        inputs.download(role)
    installer = inputs.installer(work)
    executor.prepare(installer)
    modules = sorted({unit.target.described.worker for unit in units})
    modules += [recipe.model.described_task.module] if recipe.model.hub else []
    settings = Settings(limits=_limits(recipe.limits), modules=modules)
    laid_out = inputs.lay_out(roles, work)
    launch = Launch(work, laid_out.readable, settings)
    with open_session(executor, installer, launch) as session:
        yield Worker(session, laid_out.require_unchanged)


def tried_for(inputs: Inputs, executor: Executor, asked: ExecutorName | Executor) -> Executor:
    store, sources = inputs.store, inputs.paths.values()
    return tried_out(executor, asked, inputs.layers, store.cache, sources, store.progress)


def _limits(limits: schema.Limits) -> Limits:
    return Limits(
        open_files=limits.open_files,
        memory=limits.memory,
        stage_timeout=limits.stage_timeout,
        stall_timeout=limits.stall_timeout,
    )
