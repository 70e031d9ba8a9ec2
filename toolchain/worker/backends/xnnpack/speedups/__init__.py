"""Shortcuts through the XNNPACK lowering. None changes a byte."""

from toolchain.worker.core.upstream import ONLY_1_6

MADE_FOR = {"unneeded_patterns": ONLY_1_6, "norm_patterns": ONLY_1_6}
# These assume the ops as we write them, so they stay off for a graph that brings its own.
FOR_ROUNDED_WEIGHTS = {"rounding_shapes": ONLY_1_6}
