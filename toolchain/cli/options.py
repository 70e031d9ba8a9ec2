"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolchain.errors import Problem, RecipeError, UsageError
from toolchain.recipe.shipped import shipped_recipes

if TYPE_CHECKING:
    from toolchain.recipe.load import RecipeFile


def _complete_recipe(incomplete: str) -> list[str]:
    folder, _, _ = incomplete.rpartition("/")
    files = (
        it for it in sorted(Path(folder).glob("*")) if it.is_dir() or it.suffix in (".yaml", ".yml")
    )
    return [name for name in (*shipped_recipes(), *map(str, files)) if name.startswith(incomplete)]


Recipes = Annotated[
    list[str],
    typer.Argument(
        metavar="RECIPE...",
        help="A recipe's path, or a shipped recipe's name.",
        autocompletion=_complete_recipe,
    ),
]
Out = Annotated[Path, typer.Option(help="Each output goes to OUT/<name>.")]
ExecutorOption = Annotated[
    Literal["auto", "docker", "native"], typer.Option(help="auto uses Docker if an engine answers.")
]
JobsOption = Annotated[
    int | None, typer.Option(min=1, help="Cores to use; by default all. It changes no byte.")
]
Output = Annotated[Path, typer.Argument(metavar="DIR", help="An output, such as dist/resnet18.")]
Sources = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE=PATH", help="Where a source is now, such as data=./photos."),
]
RemoteOption = Annotated[
    str | None,
    typer.Option(
        "--remote",
        envvar="PTEBUILD_REMOTE",
        metavar="DESTINATION",
        help="Do the work on this machine, over SSH.",
    ),
]
Locked = Annotated[bool, typer.Option("--locked", help="Refuse a missing or stale lock.")]
Offline = Annotated[bool, typer.Option("--offline", help="Use no network.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def moved_sources(given: list[str] | None) -> dict[str, Path]:
    from toolchain.recipe.load import user_path

    sources = {role: path for role, _, path in (it.partition("=") for it in given or [])}
    if not all(sources.values()):
        raise UsageError("--source is written like data=./photos.")
    return {role: user_path(path) for role, path in sources.items()}


def load_all(names: list[str]) -> "dict[str, RecipeFile]":
    """Every recipe is read before any work starts, and all their faults are shown together."""
    from toolchain.recipe.load import load_recipe

    loaded = {}
    problems: list[Problem] = []
    for name in names:
        try:
            loaded[name] = load_recipe(name)
        except RecipeError as error:
            problems += error.problems
    if problems:
        raise RecipeError(*dict.fromkeys(problems))
    return loaded


def require_distinct_names(loaded: "dict[str, RecipeFile]") -> None:
    first: dict[str, str] = {}
    for given, each in loaded.items():
        if first.setdefault(name := each.recipe.name, given) != given:
            raise UsageError(
                f"{first[name]} and {given} are both called {name}; set `name` in one."
            )
