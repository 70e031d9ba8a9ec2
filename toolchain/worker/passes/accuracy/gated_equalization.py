"""Equalization across a hardswish or a SiLU, which is written as `x * gate(scales * x)`.

That stays at 8 bits but takes more ops, so it has to cost less than the wider layers that it saves.
"""

from toolchain.protocol.jobs import Plan
from toolchain.worker.passes.accuracy.equalization import Scales, apply, equalize
from toolchain.worker.passes.accuracy.mixing import cost_of_reaching
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.study import Study

_FAR_OVER = 2
_LEFT_TO_CLIPPING = 2  # which comes later, and about halves the errors


def _search(study: Study, _: Use) -> Scales | None:
    trials = study.trials
    if not trials.aim or trials.share <= _FAR_OVER:
        return None
    enough = _LEFT_TO_CLIPPING * trials.aim

    def pays(plan: Plan) -> bool:
        gated, plain = (cost_of_reaching(trials, it, enough) for it in (plan, study.plan))
        return gated <= plain

    return equalize(study, "gated_equalization", is_gated=True, pays=pays)


PASS = Pass(search=_search, on_float=apply)
