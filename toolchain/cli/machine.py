"""The commands about this machine: doctor and cache."""

from dataclasses import asdict
from typing import Annotated

import typer

from toolchain.cli.console import say, say_json, table
from toolchain.cli.options import Json
from toolchain.errors import BuildError
from toolchain.recipe.units import format_size, parse_size


def doctor(as_json: Json = False) -> None:
    """Check the architecture, the engine, the cache and the disk. Exits 1 if no build can run."""
    from toolchain.machine.doctor import examine
    from toolchain.store.cache import Cache

    findings = examine(Cache.default())
    if as_json:
        say_json([asdict(finding) for finding in findings])
    else:
        say(table([[it.subject, it.state, it.detail] for it in findings]))
    if any(finding.state == "problem" for finding in findings):
        raise typer.Exit(BuildError.exit_status)


def cache(
    clear: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PART", help="Delete a listed part, `all` of them, or Docker `images`."
        ),
    ] = None,
    trim: Annotated[
        int | None,
        typer.Option(
            metavar="SIZE", parser=parse_size, help="Cut stages and downloads to SIZE each."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show where the cache is and what it holds."""
    from toolchain.machine.housekeeping import cache_sizes, clear_cache, trim_cache
    from toolchain.store.cache import Cache

    folder = Cache.default()
    if clear:
        clear_cache(folder, clear)
    if trim is not None:
        trim_cache(folder, trim)
    sizes = cache_sizes(folder)
    if as_json:
        return say_json({"folder": folder.root, "bytes": sizes})
    say(str(folder.root))
    say(table([[f"  {part}", format_size(size)] for part, size in sizes.items()]))
