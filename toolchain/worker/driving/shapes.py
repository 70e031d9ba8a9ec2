"""Whether a call fits its method, and the same call at other sizes."""

from collections.abc import Callable, Mapping

import torch

from toolchain.protocol.jobs import Traced
from toolchain.protocol.signatures import Input, Signature, sized_name, varying_axes
from toolchain.worker.core.calls import Call, dtype_of


def misfit(call: Call, signature: Signature) -> str | None:
    """Why the method does not take these inputs."""
    if len(call.inputs) != len(signature["inputs"]):
        names = ", ".join(it["name"] for it in signature["inputs"])
        return f"{call.method} takes ({names}), and gets {len(call.inputs)} inputs"
    for tensor, wanted in zip(call.inputs, signature["inputs"], strict=True):
        found = (
            f"{call.method} takes {wanted['name']} as {_described(wanted)}, and gets "
            f"{dtype_of(tensor)}{list(tensor.shape)}"
        )
        if dtype_of(tensor) != wanted["dtype"] or tensor.dim() != len(wanted["shape"]):
            return f"{found}. A .pte takes one dtype and one number of axes"
        for axis, (least, most) in enumerate(wanted["shape"]):
            if least <= tensor.shape[axis] <= most:
                continue
            key = f"`model.methods.{call.method}.dynamic`"
            if least < most:
                return f"{found}. Widen the bounds under {key}, or cut the input"
            return (
                f"{found}. A .pte takes one shape and dtype; resize or pad it, or state "
                f"`{wanted['name']}: {{{axis}: [least, most]}}` under {key}"
            )
    return None


def _described(wanted: Input) -> str:
    sizes = (" to ".join(map(str, dict.fromkeys(bounds))) for bounds in wanted["shape"])
    return f"{wanted['dtype']}[{', '.join(sizes)}]"


def resized(call: Call, signature: Signature, size_for: Callable[[int, int, int], int]) -> Call:
    """`size_for` takes a dynamic axis's size, least and most. Values are cut or repeated."""
    sizes = {
        (position, axis): size_for(call.inputs[position].shape[axis], *bounds)
        for position, axis, bounds in varying_axes(signature)
    }
    return with_sizes(call, sizes)


def with_sizes(call: Call, sizes: Mapping[tuple[int, int], int]) -> Call:
    """By input and axis."""
    inputs = list(call.inputs)
    for (position, axis), size in sizes.items():
        tensor = inputs[position]
        old = tensor.shape[axis]
        if size != old:
            # Ids and masks make sense from their start. A signal's start is often silent.
            start = max(0, old - size) // 2 if tensor.is_floating_point() else 0
            inputs[position] = tensor.index_select(axis, torch.arange(start, start + size) % old)
    return Call(call.method, tuple(inputs))


def sizes_in(call: Call, signature: Signature) -> set[int]:
    return {call.inputs[position].shape[axis] for position, axis, _ in varying_axes(signature)}


def at_size(call: Call, signature: Signature, size: int) -> Call:
    """For the method that a target's `sizes` make."""
    return Call(sized_name(call.method, size), resized(call, signature, lambda *_: size).inputs)


def is_listed(call: Call, traced: Traced) -> bool:
    """Whether the target has a method that takes the call as it is."""
    listed, found = (
        traced["sizes"].get(call.method),
        sizes_in(call, traced["signatures"][call.method]),
    )
    return not listed or (len(found) == 1 and found <= set(listed))


def for_the_target(call: Call, traced: Traced) -> Call:
    """At the longest listed size that it fills, or else at the shortest."""
    if not (listed := traced["sizes"].get(call.method)):
        return call
    signature = traced["signatures"][call.method]
    filled = [size for size in listed if size <= min(sizes_in(call, signature))]
    return at_size(call, signature, max(filled, default=listed[0]))
