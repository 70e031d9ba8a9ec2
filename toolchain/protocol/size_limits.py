"""What the trace stage adds to its result, and so to `Traced`. Standard library only."""

from typing import NotRequired

from toolchain.protocol.jobs import Traced
from toolchain.protocol.results import TraceResult

# For each method that has no one graph for all its sizes, the reason. All targets share the trace,
# and those that list `sizes` are not concerned.
SizeLimits = dict[str, str]


class ResultWithLimits(TraceResult):
    size_limits: NotRequired[SizeLimits]


class TracedWithLimits(Traced):
    size_limits: NotRequired[SizeLimits]
