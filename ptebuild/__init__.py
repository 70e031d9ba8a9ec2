"""Build ExecuTorch `.pte` files from a pinned recipe. These are all the public names."""

from ptebuild import errors, progress
from toolchain import __version__
from toolchain.api import Verification, build, verify
from toolchain.errors import (
    BuildError,
    GateError,
    PtebuildError,
    RecipeError,
    SourceError,
    UsageError,
    VerificationError,
)
from toolchain.output.manifest import Artifact, Manifest
from toolchain.pipeline.build import BuildResult
from toolchain.pipeline.rebuild import Rebuilt
from toolchain.progress import Progress

__all__ = [
    "Artifact", "BuildError", "BuildResult", "GateError", "Manifest", "Progress", "PtebuildError",
    "Rebuilt", "RecipeError", "SourceError", "UsageError", "Verification", "VerificationError",
    "__version__", "build", "errors", "progress", "verify",
]  # fmt: skip
