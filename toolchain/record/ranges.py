"""How far apart two calibrations are."""

import json
import math
from pathlib import Path


def range_shifts(one: Path, other: Path) -> tuple[dict[str, float], int]:
    """For each node whose range differs, the shift as a share of its width; and the node count."""
    first, second = json.loads(one.read_bytes()), json.loads(other.read_bytes())
    shifts = {
        node: _shift(first[node], second[node]) if node in first and node in second else math.inf
        for node in first | second
        if first.get(node) != second.get(node)
    }
    return dict(sorted(shifts.items(), key=lambda entry: -entry[1])), len(first | second)


def _shift(one: list[float], other: list[float]) -> float:
    # A quantized range always includes zero.
    width = max(one[1], other[1], 0) - min(one[0], other[0], 0)
    return max(abs(one[0] - other[0]), abs(one[1] - other[1])) / width


def describe_shifts(shifts: dict[str, float], total: int) -> str:
    worst = ", ".join(
        f"{node} ({shift:.2g} of its width)"
        if math.isfinite(shift)
        else f"{node} (on one side only)"
        for node, shift in list(shifts.items())[:3]
    )
    return f"{len(shifts)} of {total} ranges differ; the furthest: {worst}"
