"""The commands for a matrix of jobs: matrix and merge."""

from pathlib import Path
from typing import Annotated

import typer

from toolchain.cli.build import artifact_rows
from toolchain.cli.console import say, say_json, table
from toolchain.cli.options import Json, Out, Recipes, load_all, require_distinct_names


def matrix(
    recipes: Recipes,
    max_jobs: Annotated[
        int, typer.Option(min=1, max=256, help="Join jobs beyond this many.")
    ] = 256,
    as_json: Json = True,
) -> None:
    """Print the jobs for a GitHub Actions matrix, as one line of JSON."""
    from toolchain.pipeline.shards import matrix_jobs

    loaded = load_all(recipes)
    require_distinct_names(loaded)
    say_json({"include": matrix_jobs(loaded, max_jobs)}, indent=None)


def merge(
    shards: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Outputs, or folders that hold them.")
    ],
    out: Out = Path("dist"),
    as_json: Json = False,
) -> None:
    """Join the outputs of a matrix. Exits 5 if they disagree, or one is missing."""
    from toolchain.pipeline.shards import merge_shards

    merged = merge_shards(shards, out)
    if as_json:
        return say_json([{"folder": folder, "manifest": it.model_dump()} for folder, it in merged])
    for folder, manifest in merged:
        say(table(artifact_rows(manifest)))
        say(f"{folder}: merged")
