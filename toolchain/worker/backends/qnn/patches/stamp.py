"""Each QNN payload starts with the time of its compilation, so no two builds match.

The runtime keys its cache of loaded delegates on that stamp. A constant would make a second
model return the first one's answers, so the stamp becomes a hash of the payload.
"""

import hashlib
from typing import Any

from toolchain.worker.backends.qnn.delegates import delegates_in
from toolchain.worker.core.upstream import unfit

MADE_FOR = {"executorch": ("1.4.0", "1.6.0")}
_MAGIC = (0x5678ABCD).to_bytes(4, "little")
_STAMP = slice(4, 12)


def replace_clock_stamps(edge: Any) -> list[bytes]:
    """Returns how each distinct payload now begins."""
    headers = set()
    for lowered in delegates_in(edge):
        lowered._processed_bytes = restamped(bytes(lowered.processed_bytes))
        headers.add(lowered._processed_bytes[: _STAMP.stop])
    return sorted(headers)


def tie_to_the_file(file: bytes, headers: list[bytes]) -> bytes:
    """Two files with an equal partition would share its delegate, and freeing one frees both."""
    if len(headers) < 2:
        return file
    whole = hashlib.sha256(file).digest()
    for header in headers:
        file = file.replace(header, _header_for(whole + header))
    return file


def restamped(payload: bytes) -> bytes:
    if not payload.startswith(_MAGIC):
        raise unfit("the time stamp in QNN's header", MADE_FOR)
    rest = payload[_STAMP.stop :]
    return _header_for(rest) + rest


def _header_for(content: bytes) -> bytes:
    stamp = int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1  # a positive int64
    return _MAGIC + stamp.to_bytes(8, "little")
