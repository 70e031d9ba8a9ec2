"""Shortcuts through lowering's hot spots. None changes a byte.

Each reaches into upstream's internals, so it applies only to the versions that it was tested on.
"""

from importlib.metadata import version

from toolchain.worker.speedups import deferred_codegen, input_lookup, plain_export

ALL = (deferred_codegen, input_lookup, plain_export)


def apply_speedups() -> None:
    installed = {name: version(name).partition("+")[0] for name in ("torch", "executorch")}
    for speedup in ALL:
        if speedup.VERSIONS.items() <= installed.items():
            speedup.apply()
