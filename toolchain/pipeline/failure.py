"""What a build that ships nothing tells the user."""

from collections.abc import Sequence
from pathlib import Path

from toolchain.errors import BuildError, GateError, PtebuildError, UsageError
from toolchain.pipeline.attempts import Built
from toolchain.protocol import LOG_FILE


def failure_of(built: Sequence[Built], folder: Path) -> PtebuildError | None:
    by_problem: dict[str, list[str]] = {}
    for each in (it for it in built if it.artifact.status != "passed"):
        artifact = each.artifact
        lines = artifact.problems
        if len(artifact.rungs) > 1:
            lines = ["no precision passed:"]
            lines += [f"{it.precision}: {text}" for it in artifact.rungs for text in it.problems]
        lines = [*lines, *artifact.advice]
        by_problem.setdefault("\n".join(lines).replace("\n", "\n  "), []).append(artifact.label)
    if not by_problem:
        return None
    message = "\n".join(f"{', '.join(labels)}: {text}" for text, labels in by_problem.items())
    if all(each.artifact.status != "error" for each in built):
        return GateError(f"{message}\nNothing was shipped. The report: {folder / 'report.html'}")
    kind = UsageError if any(each.blames_recipe for each in built) else BuildError
    return kind(f"{message}\nThe full log: {folder / LOG_FILE}")
