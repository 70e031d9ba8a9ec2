"""The commands that prepare a recipe: init, schema, check, lock and fetch."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from toolchain.cli.console import say, say_json, table
from toolchain.cli.display import Display
from toolchain.cli.options import (
    ExecutorOption,
    Json,
    Locked,
    Offline,
    Recipes,
    RemoteOption,
    load_all,
)
from toolchain.errors import UsageError
from toolchain.remote import remote_or_none


def init(
    path: Annotated[Path, typer.Argument(help="The recipe to write.")] = Path("recipe.yaml"),
    hub: Annotated[
        str | None, typer.Option(metavar="REPO", help="Start from this Hugging Face repository.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="With --hub: in place of the one that the repository states.")
    ] = None,
) -> None:
    """Write a recipe that builds as it is, to edit into your own."""
    from toolchain.pipeline.starter import write_hub_recipe, write_plain_recipe

    if path.is_dir():
        path /= "recipe.yaml"
    elif not path.suffix:
        path = path.with_suffix(".yaml")
    if hub:
        write_hub_recipe(path, hub, task, Display())
    elif task:
        raise UsageError("--task needs --hub.")
    else:
        write_plain_recipe(path)
    say(f"Wrote {path}. Build it with: ptebuild build {path}")


def schema(
    of: Annotated[Literal["recipe", "manifest"], typer.Argument(help="Which file's.")] = "recipe",
) -> None:
    """Print the JSON Schema of a recipe, for editors, or of a manifest."""
    from toolchain.output.manifest import manifest_schema
    from toolchain.recipe.json_schema import json_schema

    say_json(json_schema() if of == "recipe" else manifest_schema())


def check(recipes: Recipes, as_json: Json = False) -> None:
    """Validate recipes, without network, Docker or torch."""
    from toolchain.pipeline.normalization import of_local_weights
    from toolchain.pipeline.repository_fit import files_in, require_fit
    from toolchain.recipe.code import collect_code
    from toolchain.store.cache import Cache
    from toolchain.store.sources import SourceStore

    found = []
    for given, loaded in load_all(recipes).items():
        collect_code(loaded)
        if (hub := loaded.local_paths().get("hub")) and hub.is_dir():
            require_fit(loaded, files_in(hub))
        of_local_weights(loaded, SourceStore(Cache.default(), Display(), offline=True))
        recipe = loaded.recipe
        files = [recipe.file_name(*unit) for unit in recipe.units()]
        found.append({"recipe": given, "name": recipe.name, "files": files})
        if not as_json:
            say(f"{given}: ok, builds {', '.join(files)}")
    if as_json:
        say_json(found)


def lock(
    recipes: Recipes,
    locked: Locked = False,
    offline: Offline = False,
    remote: RemoteOption = None,
    as_json: Json = False,
) -> None:
    """Pin the toolchain and every source by hash, in <recipe>.lock."""
    from toolchain.pipeline.locking import current_lock, lock_path
    from toolchain.store.cache import Cache
    from toolchain.store.sources import SourceStore

    store, found = SourceStore(Cache.default(), Display(), offline), []
    with remote_or_none(remote) as far:
        for loaded in load_all(recipes).values():
            if far:
                pinned = far.lock(loaded, store.progress, locked=locked, offline=offline)
            else:
                pinned = current_lock(loaded, store, locked=locked)
            place = str(lock_path(loaded, store.cache))
            found.append({"lock": place, "environment": pinned.environment.digest})
    if as_json:
        return say_json(found)
    say(table([[it["lock"], f"environment {it['environment'][:24]}"] for it in found]))


def fetch(
    recipes: Recipes,
    only: Annotated[
        list[str] | None,
        typer.Option(help="data, weights, environment, an SDK or another source; may be repeated."),
    ] = None,
    executor: ExecutorOption = "auto",
    locked: Locked = False,
    as_json: Json = False,
) -> None:
    """Download and install all that a build needs, so that it can run with --offline."""
    from toolchain.pipeline.fetch import fetch_recipe

    places = {
        given: fetch_recipe(loaded, Display(), only=only or (), executor=executor, locked=locked)
        for given, loaded in load_all(recipes).items()
    }
    if as_json:
        return say_json(places)
    say(table([[given, *entry] for given, parts in places.items() for entry in parts.items()]))
