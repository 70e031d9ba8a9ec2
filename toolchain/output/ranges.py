"""How far apart two calibrations are."""

import math
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from toolchain.errors import VerificationError
from toolchain.recipe.lock import first_fault


def range_shifts(one: Path, other: Path) -> tuple[dict[str, float], int]:
    """For each node whose range differs, the shift as a share of its width; and the node count."""
    first, second = _read(one), _read(other)
    shifts = {
        node: _shift(first[node], second[node]) if node in first and node in second else math.inf
        for node in first | second
        if first.get(node) != second.get(node)
    }
    return dict(sorted(shifts.items(), key=lambda entry: -entry[1])), len(first | second)


def _read(file: Path) -> dict[str, tuple[float, float]]:
    try:
        return TypeAdapter(dict[str, tuple[float, float]]).validate_json(file.read_bytes())
    except ValidationError as error:
        raise VerificationError(
            f"{file} is damaged ({first_fault(error)}); get a fresh copy."
        ) from error


def _shift(one: tuple[float, float], other: tuple[float, float]) -> float:
    # A quantized range always includes zero.
    width = max(one[1], other[1], 0) - min(one[0], other[0], 0)
    return max(abs(one[0] - other[0]), abs(one[1] - other[1])) / width if width else math.inf


def describe_shifts(shifts: dict[str, float], total: int) -> str:
    worst = ", ".join(
        f"{node} ({shift:.2g} of its width)"
        if math.isfinite(shift)
        else f"{node} (on one side only)"
        for node, shift in list(shifts.items())[:3]
    )
    return f"{len(shifts)} of {total} ranges differ; the furthest: {worst}"
