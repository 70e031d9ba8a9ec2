"""What the command adds under GitHub Actions: log groups, annotations and a step summary."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

# GitHub drops a step's whole summary past 1 MiB.
_SUMMARY_BYTES = 1_000_000
_MOST_CHARACTERS = 2000


def is_running() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def without_commands(text: str) -> str:
    """The runner obeys a line that starts with `::` after any white space, and `##[` anywhere."""
    return re.sub(r"(?m)^([^\S\n]*)::", r"\1: :", text).replace("##[", "## [")


def _command(name: str, text: str = "", **properties: object) -> None:
    def escaped(value: object, special: str) -> str:
        return re.sub(f"[%\r\n{special}]", lambda found: f"%{ord(found[0]):02X}", str(value))

    if is_running():
        settings = ",".join(f"{key}={escaped(value, ':,')}" for key, value in properties.items())
        sys.stderr.write(f"::{f'{name} {settings}'.strip()}::{escaped(text, '')}\n")
        sys.stderr.flush()


@contextmanager
def group(title: str) -> Iterator[None]:
    _command("group", title)
    try:
        yield
    finally:
        _command("endgroup")


def annotate(message: str, file: Path | None = None, line: int = 1) -> None:
    if not is_running():  # and then the current folder may even be gone
        return
    # The runner copies the message into the log, whose viewer obeys colour codes and `##[`.
    shown = (it if it.isprintable() or it == "\n" else ascii(it)[1:-1] for it in message)
    message = without_commands("".join(shown))
    workspace = Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()
    if file and file.resolve().is_relative_to(workspace):
        _command("error", message, file=file.resolve().relative_to(workspace).as_posix(), line=line)
    else:
        _command("error", message)


def _as_text(text: str) -> str:
    """Inside <code> in an HTML block, GitHub reads no Markdown and links no mention."""
    cut = text[:_MOST_CHARACTERS]
    return "<code>" + re.sub(r"[^\w .,%-]|_", lambda found: f"&#{ord(found[0])};", cut) + "</code>"


def summarize(title: str, rows: Sequence[Sequence[str]], problems: Sequence[str]) -> None:
    if not (is_running() and (name := os.environ.get("GITHUB_STEP_SUMMARY"))):
        return
    cells = (
        "".join(f"<{tag}>{_as_text(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th"] + ["td"] * len(rows), rows, strict=False)
    )
    table = "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>" if rows else ""
    items = "".join(f"<li>{_as_text(problem)}</li>" for problem in problems)
    heading = f"<h3>{_as_text(title)}</h3>"
    with Path(name).open("ab") as summary:
        whole = f"{heading}{table}<ul>{items}</ul>\n\n".encode()
        fits = summary.tell() + len(whole) <= _SUMMARY_BYTES
        summary.write(whole if fits else f"{heading}<p>Too long: see the log.</p>\n\n".encode())
