"""What a build reads from the user's files, besides its recipe, its lock and its sources."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from toolchain.output.manifest import MANIFEST_FILE, Manifest, read_manifest
from toolchain.pipeline.normalization import of_local_weights
from toolchain.progress import Progress
from toolchain.recipe.code import UserCode, collect_code
from toolchain.recipe.fields import KeyPath
from toolchain.recipe.load import RecipeFile
from toolchain.recipe.loaders import Normalization
from toolchain.store.sources import SourceStore


@dataclass(frozen=True)
class Surroundings:
    code: dict[KeyPath, UserCode]
    baseline: Manifest | None
    normalize: Normalization | None  # as the settings with local weights state it

    @classmethod
    def of(cls, loaded: RecipeFile, baseline: Path | None, store: SourceStore) -> Self:
        code, earlier = collect_code(loaded), _baseline(loaded, baseline, store.progress)
        return cls(code, earlier, of_local_weights(loaded, store))


def _baseline(loaded: RecipeFile, folder: Path | None, progress: Progress) -> Manifest | None:
    """From one recipe's output, or from the --out folder of an earlier build."""
    recipe = loaded.recipe
    if folder is None:
        if any(recipe.gates_for(name).max_size_growth for name in recipe.targets):
            progress.note("max_size_growth compares nothing without --baseline.")
        return None
    if (folder / recipe.name / MANIFEST_FILE).is_file():
        return read_manifest(folder / recipe.name)
    if any(folder.glob(f"*/{MANIFEST_FILE}")):
        progress.note(f"The baseline has no {recipe.name}, so its size is not compared.")
        return None
    return read_manifest(folder)
