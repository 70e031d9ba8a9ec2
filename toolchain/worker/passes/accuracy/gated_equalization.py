"""Equalization across a hardswish or a SiLU, which is written as `x * gate(scales * x)`.

That stays at 8 bits but takes more ops, so it is only for a model that is far over its budget.
"""

from toolchain.worker.passes.accuracy.equalization import Scales, apply, equalize
from toolchain.worker.passes.accuracy.trials import FAR_OVER
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.study import Study


def _search(study: Study, _: Use) -> Scales | None:
    is_needed = study.trials.share > FAR_OVER
    return equalize(study, "gated_equalization", is_gated=True) if is_needed else None


PASS = Pass(search=_search, on_float=apply)
