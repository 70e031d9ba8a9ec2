"""Shortcuts through lowering's hot spots. None changes a byte.

Each reaches into upstream's internals, so it is imported only on the versions it was tested on.
"""

import importlib
from importlib.metadata import version

_ON_1_6 = {"torch": "2.15.0", "executorch": "1.6.0"}
VERSIONS = {
    "backends.qnn.speedups.channel_scales": _ON_1_6,
    "backends.qnn.speedups.cpu_vendor": _ON_1_6,
    "speedups.deferred_codegen": _ON_1_6,
    "speedups.idle_decomposition": _ON_1_6,
    "speedups.idle_passes": _ON_1_6,
    "backends.qnn.speedups.input_lookup": _ON_1_6,
    "speedups.op_listing": _ON_1_6,
    "backends.qnn.speedups.plain_export": _ON_1_6,
    "speedups.quantized_shapes": _ON_1_6,
    "backends.xnnpack.speedups.unneeded_patterns": _ON_1_6,
}


def apply_speedups() -> None:
    # Any other local version is somebody's own build, and may differ in any line.
    installed = {name: version(name).removesuffix("+cpu") for name in ("torch", "executorch")}
    for name, versions in VERSIONS.items():
        if versions == installed:
            importlib.import_module(f"toolchain.worker.{name}").apply()
