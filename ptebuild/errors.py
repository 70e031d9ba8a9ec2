"""The same classes as in `toolchain.errors`."""

from toolchain.errors import (
    BuildError,
    GateError,
    Problem,
    PtebuildError,
    RecipeError,
    SourceError,
    UsageError,
    VerificationError,
)

__all__ = [
    "BuildError", "GateError", "Problem", "PtebuildError", "RecipeError", "SourceError",
    "UsageError", "VerificationError",
]  # fmt: skip
