"""Calling uv, which knows the package indexes and the user's settings for them."""

import os
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from toolchain.errors import SourceError
from toolchain.recipe.urls import without_credentials
from toolchain.store.certificates import CHECK_CA, rustls_variables
from toolchain.store.indexes import index_variables

PLATFORM = "x86_64-manylinux_2_39"
# uv searches upwards for a project's settings, and stops at the first table that it finds.
_NO_PROJECT = "[tool.uv]\nmanaged = false\n"
_ADVICE = {
    "invalid peer certificate": CHECK_CA,
    "timed out": "Check the index and the proxy, or raise UV_HTTP_TIMEOUT, which is in seconds.",
}


def run_uv(
    arguments: Sequence[str | Path], scratch: Path, purpose: str, indexes: Sequence[str] = ()
) -> str:
    from uv import find_uv_bin

    (scratch / "pyproject.toml").write_text(_NO_PROJECT, encoding="utf-8")
    # uv's own cache would keep a second copy of 6 GB of wheels.
    fixed: list[str | Path] = ["--cache-dir", scratch / "uv", "--no-python-downloads", "--quiet"]
    fixed += ["--directory", scratch, "--project", scratch, "--color", "never"]
    with rustls_variables() as trust:
        done = subprocess.run(
            [find_uv_bin(), "pip", *arguments, *fixed],
            cwd=scratch,
            env=os.environ | index_variables(indexes) | trust,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    if done.returncode:
        said = without_credentials(done.stderr.strip())
        advice = "".join(f"\n{step}" for sign, step in _ADVICE.items() if sign in said)
        raise SourceError(f"Could not {purpose}. uv says:\n{said}{advice}")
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
    # uv needs some interpreter even to resolve for another, and the PATH may hold none.
    target = ["--python", sys.executable, "--python-version", python, "--python-platform", PLATFORM]
    command = ["compile", listing, "--format", "pylock.toml", *target, *options]
    output = scratch / "pylock.toml"
    output.unlink(missing_ok=True)
    run_uv([*command, "-o", output], scratch, f"resolve {', '.join(requirements)}", indexes)
    packages: list[dict[str, Any]] = tomllib.loads(output.read_text("utf-8"))["packages"]
    return packages


def package_files(package: dict[str, Any]) -> list[dict[str, Any]]:
    """Its wheels or, where it has none, its one archive."""
    return package.get("wheels") or [package.get("sdist") or package["archive"]]
