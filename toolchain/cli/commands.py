"""The commands, and how each failure is shown.

Each command imports what it needs when it runs, so that `check` and a cached build start fast.
"""

import atexit
import errno
import gc
import io
from collections.abc import Callable
from typing import Annotated

import typer

from toolchain import __version__
from toolchain.cli import answers, build, machine, outputs, phones, recipes, shards
from toolchain.cli.console import say, show_error, tell
from toolchain.errors import BuildError, PtebuildError, UsageError
from toolchain.recipe.urls import without_credentials

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    build.build,
    recipes.check,
    recipes.lock,
    recipes.fetch,
    recipes.init,
    recipes.schema,
    answers.run,
    outputs.verify,
    outputs.diff,
    outputs.inspect,
    phones.android,
    phones.device,
    shards.matrix,
    shards.merge,
    machine.doctor,
    machine.cache,
):
    app.command()(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"ptebuild {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Build ExecuTorch .pte files from a pinned recipe, the same bytes every time."""


def run(is_interrupted: Callable[[], bool]) -> int:
    """Returns the exit status."""
    # Collecting among the imports' objects, on the way in and out, is a third of a cached build.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        return app(prog_name="ptebuild", standalone_mode=False) or 0
    except typer.TyperException as error:
        # Shown here, because it quotes what was typed.
        shown = io.StringIO()
        error.show(shown)  # type: ignore[attr-defined]
        tell(without_credentials(shown.getvalue().rstrip()))
        return UsageError.exit_status
    except PtebuildError as error:
        failure = error
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        step = "Free some disk" if is_full else "Check that path and its permissions"
        failure = BuildError(f"{type(error).__name__}: {error}\n{step}; see `ptebuild doctor`.")
    if not is_interrupted():
        show_error(failure)
    return failure.exit_status
