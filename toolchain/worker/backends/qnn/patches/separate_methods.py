"""ExecuTorch compiles the nth partitions of all methods together, as weight sharing needs.

Methods with different numbers of partitions then fail to lower, so each is compiled alone.
"""

from typing import Any

from executorch.backends.qualcomm.qnn_preprocess import QnnBackend

from toolchain.worker.core.errors import InputError

_together = QnnBackend.preprocess_multimethod


def _one_by_one(programs: dict[str, Any], specs: dict[str, Any]) -> dict[str, Any]:
    return {name: _together({name: programs[name]}, {name: specs[name]})[name] for name in programs}


def _together_if_possible(programs: dict[str, Any], specs: dict[str, Any]) -> dict[str, Any]:
    if len({len(partitions) for partitions in programs.values()}) > 1:
        counts = ", ".join(f"{name} has {len(it)}" for name, it in programs.items())
        raise InputError(
            f"methods that share weights need equally many partitions, and {counts}. Remove "
            "`share_weights`, or the ops that split a method."
        )
    return _together(programs, specs)


def apply(*, share_weights: bool) -> None:
    chosen = _together_if_possible if share_weights else _one_by_one
    QnnBackend.preprocess_multimethod = staticmethod(chosen)
