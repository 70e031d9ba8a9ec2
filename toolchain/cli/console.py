"""Printing. Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Sequence

from toolchain.cli import actions
from toolchain.errors import BuildError, PtebuildError, RecipeError, SourceError
from toolchain.output.machine_paths import up_to_a_path

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def plain(text: str) -> str:
    """Names come from users' files, and must not steer a terminal or a workflow."""
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    return actions.without_commands(text) if actions.is_running() else text


def say(text: str) -> None:
    sys.stdout.write(plain(text) + "\n")
    sys.stdout.flush()


def tell(text: str) -> None:
    sys.stderr.write(plain(text) + "\n")
    sys.stderr.flush()


def say_json(value: object, indent: int | None = 2) -> None:
    # The runner obeys `##[` anywhere in a line. The escape leaves the value as it is.
    sys.stdout.write(
        json.dumps(value, indent=indent, default=str).replace("##[", "#\\u0023[") + "\n"
    )


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(lines)


def show_error(error: PtebuildError, *, annotate: bool = True) -> None:
    tell(f"error: {error}")
    if isinstance(error, RecipeError):
        for problem in error.problems:
            actions.annotate(up_to_a_path(problem.message), problem.file, problem.line)
    elif annotate:
        actions.annotate(for_a_page(error))


def for_a_page(error: PtebuildError) -> str:
    """What an annotation or a summary says of an error that has no manifest behind it."""
    if isinstance(error, RecipeError):
        return "\n".join(
            f"{it.file.name}:{it.line}: {up_to_a_path(it.message)}" for it in error.problems
        )
    # These quote an archive's members, or the user's code.
    if isinstance(error, SourceError):
        return "A source could not be fetched, or is not what was pinned. The job's log says more."
    if isinstance(error, BuildError):
        return "The command failed. The job's log says why."
    return up_to_a_path(str(error))
