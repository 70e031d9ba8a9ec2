"""QNN's builders read each channel's scale and zero point out of a tensor, one at a time.

Here they read a NumPy view of the same numbers, which makes no tensor for each.
"""

from typing import Any

import torch
from executorch.backends.qualcomm.builders.node_visitor import NodeVisitor
from executorch.backends.qualcomm.utils.constants import QCOM_SCALES, QCOM_ZERO_POINTS

_describe = NodeVisitor.make_qnn_per_channel_config


def _describe_from_arrays(visitor: NodeVisitor, node: Any, encoding: dict[str, Any]) -> Any:
    arrays = {
        key: encoding[key].detach().numpy().ravel()
        for key in (QCOM_SCALES, QCOM_ZERO_POINTS)
        if isinstance(encoding[key], torch.Tensor)
    }
    return _describe(visitor, node, encoding | arrays)


def apply() -> None:
    NodeVisitor.make_qnn_per_channel_config = _describe_from_arrays
