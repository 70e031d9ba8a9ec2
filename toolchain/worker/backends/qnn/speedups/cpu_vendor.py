"""The QNN backend spends a second asking for the CPU's maker, to turn torch's oneDNN off on AMD.

The worker has turned that off already, on every CPU.
"""

from executorch.backends.qualcomm.utils import qnn_sdk_setup


def apply() -> None:
    qnn_sdk_setup._vendor_is_amd = False
