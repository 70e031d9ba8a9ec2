"""A concat's observer moves the ends of its inputs' ranges, but not a histogram's bins."""

import torch
from torch.fx import GraphModule

from toolchain.worker.core.upstream import require_fit

MADE_FOR = {"executorch": ("1.4.0", "1.6.0")}


def detach_from_inputs(module: GraphModule) -> None:
    concats = [it for it in module.modules() if type(it).__name__ == "ConcatObserver"]
    require_fit(
        "QNN's concat observer",
        MADE_FOR,
        lambda: all(hasattr(it, "input_observers") for it in concats),
    )
    for observer in concats:
        observer.input_observers = [torch.nn.Module()]
