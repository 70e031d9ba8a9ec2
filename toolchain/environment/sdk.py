"""Presenting any form of the QNN SDK in the layout that ExecuTorch expects."""

from pathlib import Path

from toolchain.errors import UsageError

LIBRARIES = "lib/x86_64-linux-clang"
_COMPILER = "libQnnHtp.so"
_WHEEL_LIBRARIES = "onnxruntime_qnn"


def is_needed(member: str) -> bool:
    """The SDK zip is mostly libraries for phones, which a build never loads."""
    return f"{LIBRARIES}/" in member or _WHEEL_LIBRARIES in member or "licen" in member.lower()


def link_sdk(tree: Path, sdk_root: Path) -> None:
    """Make `sdk_root` a QNN_SDK_ROOT, from an unpacked SDK zip or onnxruntime-qnn wheel."""
    found = sorted(
        {
            library.parent.resolve()
            for wrappers in range(4)
            for folder in (LIBRARIES, _WHEEL_LIBRARIES)
            for library in tree.glob(f"{'*/' * wrappers}{folder}/{_COMPILER}")
        }
    )
    if len(found) != 1:
        raise UsageError(
            f"toolchain.qnn holds {len(found)} copies of {LIBRARIES}/{_COMPILER}, and needs one. "
            "Point it at Qualcomm's SDK zip, or at the folder of one unpacked version."
        )
    (sdk_root / LIBRARIES).parent.mkdir(parents=True)
    (sdk_root / LIBRARIES).symlink_to(found[0])
