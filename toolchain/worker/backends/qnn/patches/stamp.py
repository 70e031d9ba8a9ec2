"""Each QNN payload starts with the time of its compilation, so no two builds match.

The runtime keys its cache of loaded delegates on that stamp. A constant would make a second
model return the first one's answers, so the stamp becomes a hash of the payload.

Applies to every ExecuTorch release so far (1.4.0, 1.6.0).
"""

import hashlib
from typing import Any

from executorch.exir.backend.utils import get_delegates

_MAGIC = (0x5678ABCD).to_bytes(4, "little")
_STAMP = slice(4, 12)


def replace_clock_stamps(edge: Any) -> None:
    module = edge.exported_program().graph_module
    for graph_module in (it for it in module.modules() if hasattr(it, "graph")):
        for node in get_delegates(graph_module.graph):
            lowered = getattr(graph_module, node.target)
            lowered._processed_bytes = restamped(bytes(lowered.processed_bytes))


def restamped(payload: bytes) -> bytes:
    if not payload.startswith(_MAGIC):
        raise RuntimeError(
            "this ExecuTorch writes a QNN header that ptebuild does not know, so the file would "
            "not be reproducible. Use a tested version."
        )
    rest = payload[_STAMP.stop :]
    stamp = int.from_bytes(hashlib.sha256(rest).digest()[:8]) >> 1  # a positive int64
    return _MAGIC + stamp.to_bytes(8, "little") + rest
