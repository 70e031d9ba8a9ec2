"""Cutting a method off after one of its ops."""

import operator
from dataclasses import replace

import torch
from torch.fx import GraphModule, Node

from toolchain.worker.graph.nodes import follows_inputs
from toolchain.worker.graph.program import Program


def cut_points(module: GraphModule) -> list[Node]:
    """The ops that work on the inputs, in order."""
    moving = follows_inputs(module)
    ops = (it for it in module.graph.nodes if it in moving and it.op == "call_function")
    gives_tensors = (
        it for it in ops if isinstance(it.meta.get("val"), torch.Tensor | tuple | list)
    )
    return [it for it in gives_tensors if it.target is not operator.getitem]


def cut_after(program: Program, name: str) -> Program:
    """Changes the program's module, which then returns all that the later ops would have read."""
    module, graph = program.module, program.module.graph
    nodes, moving = list(graph.nodes), follows_inputs(module)
    position = next(n for n, node in enumerate(nodes) if node.name == name)
    kept = set(nodes[: position + 1]) | set(graph.find_nodes(op="placeholder"))
    kept |= {it for it in nodes if it.target is operator.getitem and it.args[0] in kept}
    live = [
        node
        for node in nodes
        if node in kept and node in moving and node.op == "call_function"
        if isinstance(node.meta.get("val"), torch.Tensor) and not kept.issuperset(node.users)
    ]
    output = graph.output_node()
    output.args = (tuple(live or [nodes[position]]),)
    for node in reversed(nodes):
        if node not in kept and node is not output:
            graph.erase_node(node)
    graph.set_codegen(torch.fx.graph.CodeGen())
    graph.eliminate_dead_code()
    module.recompile()
    return replace(program, outputs=[node.name for node in output.args[0]])
