"""The files that a recipe's `include` patterns name."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from toolchain.clutter import is_clutter
from toolchain.errors import RecipeError
from toolchain.recipe.load import RecipeFile


def included_files(loaded: RecipeFile, python_path: list[Path]) -> dict[Path, Path]:
    """Each file, with the folder that it was found in: the recipe's, or one of `python_path`."""
    own, found = loaded.folder_of(("include",)), dict[Path, Path]()
    for position, pattern in enumerate(loaded.recipe.include):
        whole = Path(os.path.normpath(own / pattern))
        folder = next((it for it in (own, *python_path) if whole.parent.is_relative_to(it)), None)
        try:
            matches = _matches(folder, whole.relative_to(folder)) if folder else []
            why = f"matches no file inside {folder or own}; correct or remove it"
        except (ValueError, OSError) as error:
            matches, why = [], f"is not a usable pattern ({error}); write it like **/*.json"
        if not folder or not matches or Path(pattern).anchor:
            raise RecipeError(loaded.problem(("include", position), f"{pattern!r} {why}"))
        found |= dict.fromkeys(matches, folder)
    return found


def _matches(folder: Path, pattern: Path) -> list[Path]:
    dotted = [part for part in pattern.parts if part.startswith(".")]

    def is_wanted(path: Path) -> bool:
        if path == folder:
            return True
        # A hidden file, such as .env, enters only through a part that starts with a dot.
        is_hidden = path.name.startswith(".") and not any(
            fnmatchcase(path.name, it) for it in dotted
        )
        if (
            is_hidden
            or is_clutter(path.name)
            or (path.name not in pattern.parts and _is_ours(path))
        ):
            return False
        return is_wanted(path.parent)

    return [path for path in folder.glob(str(pattern)) if path.is_file() and is_wanted(path)]


def _is_ours(folder: Path) -> bool:
    """An earlier output, or a cache."""
    is_output = (folder / "SHA256SUMS").is_file() and (folder / "recipe").is_dir()
    return is_output or all((folder / part).is_dir() for part in ("hashes", "mutexes"))
