"""QNN's layout pass walks a `set` of graph nodes, whose order follows their memory addresses.

Where a tensor has several users, the pass then inserts its transposes in an order that changes
from run to run, and so does the file. PYTHONHASHSEED does not reach addresses.

Applies to ExecuTorch 1.4.0 and 1.6.0; harmless once the pass stops calling `set`.
"""

from executorch.backends.qualcomm._passes import layout_transform
from torch.utils._ordered_set import OrderedSet


def apply_to_qnn() -> None:
    layout_transform.set = OrderedSet
