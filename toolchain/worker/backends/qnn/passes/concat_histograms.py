"""A concat's observer moves the ends of its inputs' ranges, but not a histogram's bins."""

import torch

from toolchain.worker.core.upstream import require_fit
from toolchain.worker.graph.program import Program
from toolchain.worker.passes.base import Pass, Use

MADE_FOR = {"executorch": ("1.4.0", "1.6.0")}


def detach_from_inputs(program: Program, use: Use) -> None:
    if use.quantization["observer"] != "histogram":
        return
    concats = [it for it in program.module.modules() if type(it).__name__ == "ConcatObserver"]
    require_fit(
        "QNN's concat observer",
        MADE_FOR,
        lambda: all(hasattr(it, "input_observers") for it in concats),
    )
    for observer in concats:
        observer.input_observers = [torch.nn.Module()]


PASS = Pass(on_observed=detach_from_inputs)
