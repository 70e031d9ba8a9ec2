"""`ptebuild fetch`: get all that a build would, so that it can run with --offline."""

from collections.abc import Sequence

from toolchain.errors import UsageError
from toolchain.executors.base import is_on_disk
from toolchain.executors.choose import ExecutorName, choose_executor, tried_out
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.locking import current_lock
from toolchain.pipeline.units import roles_for, select_units
from toolchain.progress import Progress
from toolchain.recipe.load import RecipeFile
from toolchain.recipe.spelling import unknown
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore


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
        else:
            places[part] = _fetch_environment(inputs, executor)
    return places


def _fetch_environment(inputs: Inputs, name: ExecutorName) -> str:
    layers, cache = inputs.layers, inputs.store.cache
    chosen = choose_executor(name, Progress())
    chosen = tried_out(chosen, name, layers, cache, inputs.paths.values(), Progress())
    was_ready = chosen.is_ready(layers, cache)
    with cache.scratch() as scratch:
        installer = inputs.installer(scratch)
        if is_on_disk(layers.toolchain, cache) or not chosen.is_ready(layers.bare(), cache):
            _ = installer.prefix
        place = installer.packages or layers.toolchain.folder(cache)
    return "already installed" if was_ready else str(place)
