"""Choosing the exact packages of an environment."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from toolchain.environment.conda import solve_conda
from toolchain.errors import SourceError
from toolchain.recipe.lock import Environment, Request, ToolchainLock, Wheel, read_lock
from toolchain.recipe.shipped import IMAGES, RECIPES
from toolchain.recipe.source import Source
from toolchain.store.sources import SourceStore, missing_offline
from toolchain.store.uv import package_files, resolve_packages


def resolve_environment(
    request: Request,
    store: SourceStore,
    *,
    indexes: Sequence[str] = (),
    wheel: Path | None = None,
    earlier: Sequence[ToolchainLock] = (),
) -> Environment:
    """Start from an earlier lock or a tested toolchain, and resolve only what they lack."""
    shipped = [*sorted(IMAGES.glob("*.lock")), *sorted(RECIPES.glob("*.lock"))]
    known = [*earlier, *(read_lock(path, ToolchainLock) for path in shipped)]
    for lock in known:
        if lock.toolchain == request and not wheel:
            return lock.environment
    if store.offline:
        raise SourceError(missing_offline(["a lock for this toolchain"]))
    same_python = (it for it in known if it.toolchain.python == request.python)
    same_stack = (it for it in known if _stack(it.toolchain) == _stack(request))
    return resolve_anew(
        request,
        store,
        indexes=indexes,
        wheel=wheel,
        python_from=next((lock.environment for lock in same_python), None),
        wheels_from=next((lock.environment for lock in same_stack), None),
    )


def _stack(request: Request) -> tuple[object, ...]:
    return request.python, request.torch, request.torchvision, request.indexes


def resolve_anew(
    request: Request,
    store: SourceStore,
    *,
    indexes: Sequence[str] = (),
    wheel: Path | None = None,
    python_from: Environment | None = None,
    wheels_from: Environment | None = None,
) -> Environment:
    base = tomllib.loads((IMAGES / "base.toml").read_text("utf-8"))
    named = {canonicalize_name(Requirement(text).name) for text in request.packages}
    requirements = [
        f"executorch @ {wheel.as_uri()}" if wheel else f"executorch=={request.executorch}",
        f"torch=={request.torch}" if request.torch else "torch",
        f"torchvision=={request.torchvision}" if request.torchvision else "torchvision",
        *base["wheels"],
        *request.packages,
    ]
    kept = {
        (it.name, it.version): it
        for it in (wheels_from.wheels if wheels_from else [])
        if it.name not in named and it.name != "executorch"
    }
    with store.progress.step("resolve the toolchain"), store.cache.scratch() as scratch:
        specs = [f"python {request.python}.*", *base["conda"]]
        conda = python_from.conda if python_from else solve_conda(specs, scratch)
        python = next(package.version for package in conda if package.name == "python")
        unused, pins = scratch / "unused.txt", scratch / "pins.txt"
        unused.write_text("\n".join(name for name in base["unused"] if name not in named))
        pins.write_text("\n".join(f"{name}=={version}" for name, version in kept))
        options = ("--excludes", unused, "--constraints", pins)
        try:
            packages = resolve_packages(requirements, python, scratch, *options, indexes=indexes)
        except SourceError as error:
            hint = "\nTo let a locked package move, name it in `toolchain.packages`." * bool(kept)
            raise SourceError(f"{error}{hint}") from error
    return Environment(
        conda=conda,
        wheels=[kept.get((it["name"], it["version"])) or _locked(it, store) for it in packages],
    )


def _locked(package: dict[str, Any], store: SourceStore) -> Wheel:
    hashes = [_sha256(package["name"], file, store) for file in package_files(package)]
    return Wheel(name=package["name"], version=package["version"], sha256=sorted(hashes))


def _sha256(name: str, file: dict[str, Any], store: SourceStore) -> str:
    if stated := file.get("hashes", {}).get("sha256"):
        return str(stated)
    if "url" not in file:
        raise SourceError(f"{name} comes from a folder that states no hashes; serve it by an index")
    return store.remote(name, Source(url=[file["url"]]), None, None).content.sha256
