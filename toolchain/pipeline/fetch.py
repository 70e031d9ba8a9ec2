"""`ptebuild fetch`: get all that a build would, so that it can run with --offline."""

from collections.abc import Sequence

from toolchain.errors import UsageError
from toolchain.executors.choose import ExecutorName, choose_executor
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.locking import current_lock
from toolchain.pipeline.plan import roles_for, select_units
from toolchain.progress import Progress
from toolchain.recipe.load import RecipeFile
from toolchain.recipe.spelling import unknown
from toolchain.sources.cache import Cache
from toolchain.sources.store import SourceStore


def fetch_recipe(
    loaded: RecipeFile,
    progress: Progress,
    *,
    only: Sequence[str] = (),
    executor: ExecutorName = "auto",
    locked: bool = False,
) -> dict[str, str]:
    """Returns where each part now is."""
    recipe, store = loaded.recipe, SourceStore(Cache.default(), progress)
    parts = [*roles_for(recipe, select_units(recipe)), "environment"]
    for part in only:
        if part not in parts:
            raise UsageError(f"{recipe.name}: {unknown('part', part, parts)}")
    lock = current_lock(loaded, store, locked=locked)
    inputs, places = Inputs(recipe, lock, {}, loaded.local_paths(), store), {}
    for part in only or parts:
        if part != "environment":
            places[part] = str(inputs.fetch(part).path)
        elif choose_executor(executor, Progress()).is_ready(lock.environment, store.cache):
            places[part] = "already installed"
        else:
            with store.cache.scratch() as scratch:
                places[part] = str(inputs.installer(scratch).installed())
    return places
