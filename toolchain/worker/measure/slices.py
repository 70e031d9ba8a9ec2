"""The parts of outputs that a recipe wants judged on their own."""

from toolchain.protocol.jobs import Slice
from toolchain.worker.core.calls import Outputs
from toolchain.worker.core.errors import RecipeMismatch


def slices_of(outputs: Outputs, slices: dict[str, Slice]) -> Outputs:
    """Each is named as in `boxes[scores]`."""
    parts = {}
    for name, part in slices.items():
        source, axis = part["output"] or next(iter(outputs)), part["axis"]
        whole = outputs.get(source)
        if whole is None or not -whole.dim() <= axis < whole.dim():
            shapes = ", ".join(f"{key} {list(it.shape)}" for key, it in outputs.items())
            raise RecipeMismatch(f"`model.slices.{name}` fits none of the outputs: {shapes}")
        cut = whole.movedim(axis, 0)[part["start"] : part["stop"]].movedim(0, axis)
        if not cut.numel():
            raise RecipeMismatch(
                f"`model.slices.{name}` is empty in a shape of {list(whole.shape)}"
            )
        parts[f"{source}[{name}]"] = cut
    return parts
