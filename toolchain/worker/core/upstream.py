"""Which versions of torch and ExecuTorch a change to their code was made for."""

import importlib
from collections.abc import Callable, Mapping
from importlib.metadata import version

from toolchain.worker.core.errors import RecipeMismatch

Versions = Mapping[str, tuple[str, ...]]
ONLY_1_6: Versions = {"torch": ("2.15.0",), "executorch": ("1.6.0",)}


def are_installed(versions: Versions) -> bool:
    # Any other local version is somebody's own build, and may differ in any line.
    return all(version(name).removesuffix("+cpu") in tested for name, tested in versions.items())


def apply_speedups(package: str, made_for: Mapping[str, Versions]) -> None:
    """A speedup is optional, so on other versions its module is not even imported."""
    for name, versions in made_for.items():
        if are_installed(versions):
            importlib.import_module(f"{package}.{name}").apply()


def require_fit(patch: str, made_for: Versions, still_fits: Callable[[], bool]) -> None:
    """A patch is needed for a right file, so on other versions it has to show that it fits."""
    if are_installed(made_for):
        return
    try:
        if still_fits():
            return
    except (ImportError, AttributeError) as error:
        raise unfit(patch, made_for) from error
    raise unfit(patch, made_for)


def unfit(patch: str, made_for: Versions) -> RecipeMismatch:
    tested = ", ".join(f"{name} {' and '.join(each)}" for name, each in made_for.items())
    found = ", ".join(f"{name} {version(name)}" for name in made_for)
    return RecipeMismatch(
        f"ptebuild's patch for {patch} was made for {tested}, and does not fit {found}. Choose a "
        "tested version under `toolchain`, or upgrade ptebuild."
    )
