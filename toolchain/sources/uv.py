"""Calling uv, which knows the package indexes and the user's settings for them."""

import os
import subprocess
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from toolchain.errors import SourceError
from toolchain.recipe.urls import without_credentials

PLATFORM = "x86_64-manylinux_2_39"
_PIP_SETTINGS = {"PIP_INDEX_URL": "UV_INDEX_URL", "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL"}


def run_uv(
    arguments: Sequence[str | Path], scratch: Path, purpose: str, indexes: Sequence[str] = ()
) -> str:
    from uv import find_uv_bin

    variables = {ours: os.environ[pip] for pip, ours in _PIP_SETTINGS.items() if pip in os.environ}
    variables |= os.environ
    if indexes:
        # Not on the command line, where every user of the machine could read a password.
        variables["UV_INDEX"] = " ".join([*indexes, variables.get("UV_INDEX", "")]).strip()
    # uv's own cache would keep a second copy of 6 GB of wheels.
    fixed: list[str | Path] = ["--cache-dir", scratch / "uv", "--no-python-downloads", "--quiet"]
    done = subprocess.run(
        [find_uv_bin(), "pip", *arguments, *fixed, "--color", "never"],
        cwd=scratch,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode:
        said = without_credentials(done.stderr.strip())
        raise SourceError(f"Could not {purpose}. uv says:\n{said}")
    return done.stdout


def resolve_packages(
    requirements: Sequence[str],
    python: str,
    scratch: Path,
    *options: str | Path,
    indexes: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """The `packages` of a pylock.toml for the worker's platform."""
    listing = scratch / "requirements.in"
    listing.write_text("\n".join(requirements), encoding="utf-8")
    target = ["--python-version", python, "--python-platform", PLATFORM]
    command = ["compile", listing, "--format", "pylock.toml", *target, *options]
    output = scratch / "pylock.toml"
    output.unlink(missing_ok=True)
    run_uv([*command, "-o", output], scratch, f"resolve {', '.join(requirements)}", indexes)
    packages: list[dict[str, Any]] = tomllib.loads(output.read_text("utf-8"))["packages"]
    return packages


def package_files(package: dict[str, Any]) -> list[dict[str, Any]]:
    """Its wheels or, where it has none, its one archive."""
    return package.get("wheels") or [package.get("sdist") or package["archive"]]
