"""Every failure that the command reports, with its stable exit status."""

from dataclasses import dataclass
from pathlib import Path

INTERRUPTED = 130
TERMINATED = 143


class PtebuildError(Exception):
    """A failure whose message names the cause and the next step."""

    exit_status = 1


class BuildError(PtebuildError):
    """The build failed."""


class UsageError(PtebuildError):
    """The recipe or the call is wrong."""

    exit_status = 2


@dataclass(frozen=True)
class Problem:
    file: Path
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class RecipeError(UsageError):
    """The recipe is wrong at known lines."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class SourceError(PtebuildError):
    """A download or a hash failed."""

    exit_status = 3


class GateError(PtebuildError):
    """A file was built and is not fit to ship."""

    exit_status = 4


class VerificationError(PtebuildError):
    """A verification or a comparison failed."""

    exit_status = 5
