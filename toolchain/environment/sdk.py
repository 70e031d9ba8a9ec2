"""Presenting any form of an SDK in the layout that ExecuTorch expects."""

from pathlib import Path

from toolchain.catalog.backends.description import Sdk
from toolchain.errors import UsageError


def is_needed(sdk: Sdk, member: str) -> bool:
    """An SDK's archive is mostly libraries for phones, which a build never loads."""
    folders = (f"{sdk.libraries}/", *sdk.other_layouts)
    return any(folder in member for folder in folders) or "licen" in member.lower()


def link_sdk(sdk: Sdk, tree: Path, root: Path) -> None:
    """Make `root` the SDK's root, from an unpacked archive or wheel."""
    found = sorted(
        {
            library.parent.resolve()
            for wrappers in range(4)
            for folder in (sdk.libraries, *sdk.other_layouts)
            for library in tree.glob(f"{'*/' * wrappers}{folder}/{sdk.compiler}")
        }
    )
    if len(found) != 1:
        raise UsageError(
            f"toolchain.{sdk.name} holds {len(found)} copies of {sdk.libraries}/{sdk.compiler}, "
            f"and needs one. Point it at the {sdk.title} SDK's zip, or at the folder of one "
            "unpacked version."
        )
    (root / sdk.libraries).parent.mkdir(parents=True)
    (root / sdk.libraries).symlink_to(found[0])
