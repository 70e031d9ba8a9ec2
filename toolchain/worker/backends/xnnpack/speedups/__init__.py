"""Shortcuts through the XNNPACK lowering. None changes a byte."""

from toolchain.worker.upstream import ONLY_1_6

MADE_FOR = {"unneeded_patterns": ONLY_1_6}
