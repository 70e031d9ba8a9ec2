"""How far a precision and its overrides reach into a model."""

from operator import attrgetter

from toolchain.protocol.jobs import Override, Plan
from toolchain.worker.backends.base import Backend
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.observers import observer_calls
from toolchain.worker.graph.overrides import selector_of
from toolchain.worker.graph.program import Methods, copied
from toolchain.worker.passes.applying import Quantizing


def float_weight_share(methods: Methods) -> float:
    """Of a converted graph, by count. Biases, norms and scales have one axis, and do not count."""
    sizes = {True: 0, False: 0}
    for module in (program.module for program in methods.values()):
        used = (it for it in module.graph.find_nodes(op="get_attr") if it.users)
        tensors = {
            id(value): (node, value) for node in used for value in [attrgetter(node.target)(module)]
        }
        for node, tensor in tensors.values():
            if getattr(tensor, "ndim", 0) < 2:
                continue
            readers = {getattr(user.target, "namespace", None) for user in node.users}
            if "torchao" in readers or any("embedding_" in op_name(it) for it in node.users):
                sizes[False] += tensor.numel() * all(it.args[0] is node for it in node.users)
            elif "quantized_decomposed" in readers:
                sizes[False] += tensor.numel()
            elif tensor.is_floating_point() and "llama" not in readers:  # not a KV cache
                sizes[True] += tensor.numel()
    return round(sizes[True] / max(1, sum(sizes.values())), 4)


def idle_overrides(floats: Methods, backend: Backend, plan: Plan) -> list[str]:
    """Those without which every tensor is quantized in just the same way."""

    def observers(overrides: list[Override]) -> list[object]:
        changed: Plan = {**plan, "quantization": {**plan["quantization"], "overrides": overrides}}
        prepared = Quantizing(copied(floats), backend, changed).observe()
        rounded = [
            hook(it, use)
            for it in prepared.methods.values()
            for hook, use in prepared.hooks("rounds")
        ]
        return rounded + [
            (node.args[0].name, *(getattr(it, key, None) for key in _SETTINGS))
            for program in prepared.methods.values()
            for node, it in observer_calls(program.module)
        ]

    overrides = plan["quantization"]["overrides"]
    with_all = observers(overrides) if overrides else []
    return [
        selector_of(override)
        for override in overrides
        if observers([it for it in overrides if it is not override]) == with_all
    ]


_SETTINGS = ("dtype", "quant_min", "quant_max", "qscheme", "is_dynamic")
