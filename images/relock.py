"""Resolve the tested toolchains anew and rewrite their locks. Run it as `make relock`."""

from toolchain.environment.resolve import resolve_anew
from toolchain.progress import Progress
from toolchain.recipe.compat import TOOLCHAINS
from toolchain.recipe.lock import Request, ToolchainLock, lock_text
from toolchain.recipe.schema import Toolchain
from toolchain.recipe.shipped import IMAGES
from toolchain.sources.cache import Cache
from toolchain.sources.store import SourceStore

if __name__ == "__main__":
    for version in TOOLCHAINS:
        request = Request.of(Toolchain(executorch=version))
        environment = resolve_anew(request, SourceStore(Cache.default(), Progress()))
        lock = ToolchainLock(toolchain=request, environment=environment)
        (IMAGES / f"executorch-{version}.lock").write_text(lock_text(lock), "utf-8")
        print(version, environment.digest)
