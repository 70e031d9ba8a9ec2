"""Printing. Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Sequence

from toolchain.cli import actions
from toolchain.errors import PtebuildError, RecipeError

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
            actions.annotate(problem.message, problem.file, problem.line)
    elif annotate:
        actions.annotate(str(error))
