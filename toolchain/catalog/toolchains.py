"""The toolchains that are tested."""

from typing import NamedTuple


class TestedToolchain(NamedTuple):
    torch: str
    torchvision: str


DEFAULT_EXECUTORCH = "1.6.0"
DEFAULT_PYTHON = "3.12"
TOOLCHAINS = {
    "1.4.0": TestedToolchain("2.13.0", "0.28.0"),
    "1.6.0": TestedToolchain("2.15.0", "0.29.2"),
}
