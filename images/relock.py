"""Resolve the tested toolchains anew, and rewrite their locks and their lists of stand-ins.

Run it as `make relock`. It installs each toolchain with CUDA once, which takes 5.3 GB.
"""

from stand_ins import list_stand_ins

from toolchain.catalog.toolchains import TOOLCHAINS
from toolchain.environment.layers import layers_of
from toolchain.environment.prefix import Installer
from toolchain.environment.resolve import resolve_anew
from toolchain.progress import Progress
from toolchain.recipe.lock import Environment, Request, ToolchainLock, lock_text
from toolchain.recipe.schema import Toolchain
from toolchain.recipe.shipped import IMAGES
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore


def write_stand_ins(environment: Environment, store: SourceStore) -> None:
    layers = layers_of(environment, Toolchain(cuda=True))
    with store.cache.scratch() as scratch:
        prefix = Installer(layers, store).install_into(layers.toolchain, scratch)
        listed = list_stand_ins(environment, next(prefix.glob("lib/*/site-packages")))
    file = IMAGES / f"torch-{environment.versions['torch']}.json"
    file.write_text(listed.model_dump_json(indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    store = SourceStore(Cache.default(), Progress())
    for version in TOOLCHAINS:
        request = Request.of(Toolchain(executorch=version))
        environment = resolve_anew(request, store)
        lock = ToolchainLock(toolchain=request, environment=environment)
        (IMAGES / f"executorch-{version}.lock").write_text(lock_text(lock), "utf-8")
        write_stand_ins(environment, store)
        print(version, environment.digest)
