"""What a method takes and gives, once the model has been run. Standard library only."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

FORWARD = "forward"
# The runs beside a sample's own, whose outputs are judged apart, as in `step/0[most]`.
LEAST, MOST, LATER = "least", "most", "later"
CALLS_WITHOUT_A_DRIVER = 8  # in a row, for a model with state
SAMPLES_WITH_EXTRA_RUNS = 4
SAMPLES_TO_SHOW = 3  # as the text that a model writes
FEW_SAMPLES = 8  # where each is slow to run, or its answers are large
FEW_FOR_RANGES = 32  # with fewer calibration samples, others often exceed their ranges
FEW_TEXTS = 4  # where each also takes many calls


class Input(TypedDict):
    name: str
    dtype: str
    shape: list[list[int]]  # the least and the most of each axis


class Signature(TypedDict):
    inputs: list[Input]
    outputs: list[str]
    returns: Any  # how the outputs are nested


def varying_axes(signature: Signature) -> Iterator[tuple[int, int, list[int]]]:
    """Each one's input, axis and bounds."""
    for position, each in enumerate(signature["inputs"]):
        for axis, bounds in enumerate(each["shape"]):
            if bounds[0] < bounds[1]:
                yield position, axis, bounds


def bounds_by_method(signatures: Mapping[str, Signature]) -> dict[str, list[list[int]]]:
    return {name: [bounds for *_, bounds in varying_axes(it)] for name, it in signatures.items()}


def sized_name(method: str, size: int) -> str:
    return f"{method}_{size}"


def sizes_by_method(
    listed: Sequence[int] | Mapping[str, Sequence[int]], varying: Mapping[str, list[list[int]]]
) -> dict[str, list[int]]:
    """Takes a target's `sizes` and each method's bounds. Raises ValueError if they do not fit."""
    dynamic = [name for name, bounds in varying.items() if bounds]
    sizes = dict(listed) if isinstance(listed, Mapping) else dict.fromkeys(dynamic, listed)
    for name in (sizes or varying) if listed else ():
        if name not in dynamic:
            raise ValueError(
                f"{name} has no dynamic axis; state one under `dynamic`, or remove this"
            )
    for name, each in sizes.items():
        for size in each:
            if outside := [it for it in varying[name] if not it[0] <= size <= it[1]]:
                raise ValueError(
                    f"{size} is outside {outside[0]}, the bounds of {name}. To give each method "
                    f"its own sizes, write them as {{{name}: [...]}}"
                )
            if sized_name(name, size) in varying:
                raise ValueError(f"there is a method {sized_name(name, size)} already; rename it")
    return {name: sorted(set(each)) for name, each in sizes.items() if each}
