"""What a build that ships nothing tells the user."""

from collections.abc import Sequence
from pathlib import Path

from toolchain.errors import BuildError, GateError, PtebuildError, UsageError
from toolchain.pipeline.attempts import Built
from toolchain.protocol import LOG_FILE


def failure_of(built: Sequence[Built], folder: Path) -> PtebuildError | None:
    by_problem: dict[str, list[str]] = {}
    for artifact in (each.artifact for each in built if each.artifact.status != "passed"):
        lines = artifact.problems
        if artifact.rungs:
            lines = ["no precision passed:"]
            lines += [f"{it.precision}: {text}" for it in artifact.rungs for text in it.problems]
        if artifact.culprits:
            lines = [*lines, _AVOID_THE_OP]
        if artifact.lost_in:
            lines = [*lines, _ADVICE[artifact.lost_in]]
        by_problem.setdefault("\n".join(lines).replace("\n", "\n  "), []).append(artifact.label)
    if not by_problem:
        return None
    message = "\n".join(f"{', '.join(labels)}: {text}" for text, labels in by_problem.items())
    if all(each.artifact.status != "error" for each in built):
        return GateError(f"{message}\nNothing was shipped. The report: {folder / 'report.html'}")
    kind = UsageError if any(each.blames_recipe for each in built) else BuildError
    return kind(f"{message}\nThe full log: {folder / LOG_FILE}")


_AVOID_THE_OP = (
    "Write that step in another way, or move it into the app. If `repairs.cpu_fallback` is on, "
    "leaving it on the CPU was not enough."
)
_ADVICE = {
    "quantization": "The loss comes from quantization: the quantized graph fails too. Try "
    "`precision: auto`, `observer: min-max`, or `overrides` for the report's worst layers.",
    "lowering": "The loss comes from lowering: the graph passes before it is compiled. Check "
    "that `repairs` are on, and try another precision.",
}
