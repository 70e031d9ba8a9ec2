"""Quantizers also annotate a `cat` or an `argmax` of integers, which then cannot be converted."""

from torch.fx import GraphModule

from toolchain.worker.graph.magnitudes import dtype_of


def stop_observing_integers(module: GraphModule) -> None:
    is_changed = False
    for node in module.graph.find_nodes(op="call_module"):
        is_observer = hasattr(module.get_submodule(node.target), "calculate_qparams")
        if is_observer and (dtype := dtype_of(node.args[0])) and not dtype.is_floating_point:
            node.replace_all_uses_with(node.args[0])
            module.graph.erase_node(node)
            is_changed = True
    if is_changed:
        module.recompile()
