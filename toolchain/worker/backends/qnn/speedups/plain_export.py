"""The QNN lowering exports the converted graph through Dynamo, which interprets its bytecode.

A graph that came out of `torch.export` has no Python left to interpret, so plain tracing gives
the same program in half the time.
"""

from typing import Any

import torch
from executorch.backends.qualcomm.utils import utils

_lower = utils.to_edge_transform_and_lower_to_qnn


def _lower_exported(
    modules: dict[str, torch.fx.GraphModule], examples: Any, specs: Any, **options: Any
) -> Any:
    programs = {
        name: torch.export.export(module, examples[name], strict=False)
        for name, module in modules.items()
    }
    return _lower(programs, None, specs, **options)


def apply() -> None:
    utils.to_edge_transform_and_lower_to_qnn = _lower_exported
