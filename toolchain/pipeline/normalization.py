"""The `normalize` of an image loader whose recipe states none. It is never guessed."""

from toolchain.errors import RecipeError
from toolchain.pipeline.inputs import Inputs, is_an_archive
from toolchain.recipe.load import RecipeFile
from toolchain.recipe.loaders import HOW_TO_NORMALIZE, Normalization, lacks_normalize
from toolchain.recipe.schema import Recipe
from toolchain.store import stated_normalization as stated
from toolchain.store.sources import SourceStore

_SAME_WITHIN = 1e-6


def role_of_the_weights(recipe: Recipe) -> str:
    return "hub" if recipe.model.hub else "weights"


def of_local_weights(loaded: RecipeFile, store: SourceStore) -> Normalization | None:
    """None if it is not needed, or if the weights have to be downloaded."""
    role = role_of_the_weights(loaded.recipe)
    if not lacks_normalize(loaded.recipe.data.loader, loaded.recipe.data.args) or not (
        path := loaded.local_paths().get(role)
    ):
        return None
    found = store.local(role, path, None)
    if path.is_file() and is_an_archive(path.name):
        path = store.unpacked(role, found).path
    elif path.is_file():  # a link's neighbours count, as in Hugging Face's cache
        key, source = loaded.recipe.sources()[role]
        path = loaded.as_written(key, str(source.path))
    return _the_one(
        loaded, stated.by_torchvision(found.content.sha256) or stated.with_weights(path)
    )


def of_remote_weights(loaded: RecipeFile, inputs: Inputs) -> Normalization:
    """The weights themselves are downloaded only if nothing else says it."""
    role = role_of_the_weights(loaded.recipe)
    return _the_one(
        loaded,
        stated.by_torchvision(inputs.lock.sources[role].sha256)
        or stated.on_the_hub(inputs.source(role).url or [], inputs.store)
        or stated.with_weights(inputs.fetch(role).path),
    )


def _the_one(loaded: RecipeFile, found: list[Normalization]) -> Normalization:
    numbers = zip(*([*it.mean, *it.std] for it in found), strict=True)
    if found and all(max(it) - min(it) <= _SAME_WITHIN for it in numbers):
        return found[0]
    why = "state several normalizations" if found else "do not say how pixels are normalized"
    raise RecipeError(loaded.problem(("data", "args"), f"the weights {why}. {HOW_TO_NORMALIZE}"))
