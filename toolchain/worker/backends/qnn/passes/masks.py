"""QNN quantizes the sum of scores and mask, so the mask becomes only as deep as the scores need."""

import copy
import math
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_constant, add_op, arguments_of
from toolchain.worker.graph.kernels import PinnedInterpreter
from toolchain.worker.graph.nodes import op_name, repair_of
from toolchain.worker.graph.on_cpu import hide
from toolchain.worker.graph.program import Program
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.masks import ATTENTION, HUGE_NEGATIVE, find_masks, is_huge

aten = torch.ops.aten
_MARGIN = 16  # a masked position keeps at most e^-16 of the weight
_DEEPER = (1, 4, 16)  # for a mask that is scaled down on its way
_SAME_ENOUGH = 1e-3


def make_masks_shallow(program: Program, _: Use) -> list[Repair]:
    if not (ends := _masked_ops(program)):
        return []
    spread = _Spread(copy.deepcopy(program.module), {node.name for node in ends})
    wanted = spread.outputs(program.example)
    for factor in _DEEPER:
        depth = factor * (math.ceil(spread.highest - spread.lowest) + _MARGIN)
        trial = copy.deepcopy(program)
        _rewrite(trial, depth)
        got = PinnedInterpreter(trial.module, onednn=False).outputs(program.example)
        if depth < -HUGE_NEGATIVE and all(map(_are_close, wanted, got)):
            _rewrite(program, depth)
            return [repair_of("mask", node, f"its mask became -{depth}") for node in ends]
    return []


def _masked_ops(program: Program) -> list[Node]:
    reached = {end for mask in find_masks(program) for end in mask.ends}
    return [it for it in program.module.graph.nodes if it in reached or _masks_by_itself(it)]


def _masks_by_itself(node: Node) -> bool:
    if op_name(node) != ATTENTION:
        return False
    mask = arguments_of(node)["attn_mask"]
    return bool(arguments_of(node)["is_causal"] or (mask and mask.meta["val"].dtype == torch.bool))


class _Spread(PinnedInterpreter):
    """Notes how far the unmasked scores reach, zero included."""

    def __init__(self, module: GraphModule, ends: set[str]) -> None:
        super().__init__(module, onednn=False)
        self._ends, self.lowest, self.highest = ends, 0.0, 0.0

    def run_node(self, node: Node) -> Any:
        if node.name in self._ends:
            scores = self.env[node.args[0]]
            if op_name(node) == ATTENTION:
                keys = self.env[node.args[1]]
                if keys.dim() > 2:  # several heads may share one key
                    keys = keys.repeat_interleave(scores.shape[-3] // keys.shape[-3], -3)
                scale = arguments_of(node)["scale"] or scores.shape[-1] ** -0.5
                scores = scores @ keys.mT * scale
            scores = scores.where(scores > HUGE_NEGATIVE / 10, 0).nan_to_num(0, 0, 0)
            self.lowest = min(self.lowest, float(scores.min()))
            self.highest = max(self.highest, float(scores.max()))
        return super().run_node(node)


def _are_close(wanted: torch.Tensor, got: torch.Tensor) -> bool:
    return bool((wanted.double() - got.double()).norm() <= _SAME_ENOUGH * wanted.double().norm())


def _rewrite(program: Program, depth: int) -> None:
    module, floor = program.module, -float(depth)
    for mask in find_masks(program):
        source = mask.source
        if source.op in ("get_attr", "placeholder"):
            first = next(it for it in module.graph.nodes if it in source.users)
            if source.op == "get_attr":
                stored = attrgetter(source.target)(module).detach()
                shallow = add_constant(module, first, stored.where(stored > HUGE_NEGATIVE, floor))
            else:  # the input itself has no quantized form
                hide(shallow := add_op(first, aten.clamp.default, source, floor))
            source.replace_all_uses_with(shallow, lambda user, it=shallow: user is not it)
        # Models also compare with the mask's value.
        for node in {source, *(user for it in (source, *mask.path) for user in it.users)}:
            node.args = tuple(floor if is_huge(it) else it for it in node.args)
            node.kwargs = {key: floor if is_huge(it) else it for key, it in node.kwargs.items()}
    for node in list(filter(_masks_by_itself, module.graph.nodes)):
        _give_a_float_mask(module, node, floor)
    module.graph.eliminate_dead_code()
    module.recompile()


def _give_a_float_mask(module: GraphModule, node: Node, floor: float) -> None:
    given = arguments_of(node)
    if given["is_causal"]:
        shape = [given[name].meta["val"].shape[-2] for name in ("query", "key")]
        mask = add_constant(module, node, torch.full(shape, floor).triu(1))
    else:
        mask = add_op(node, aten.where.Scalar, given["attn_mask"], 0.0, floor)
    node.args = (*node.args[:3], mask, given["dropout_p"], False)
    node.kwargs = {key: it for key, it in node.kwargs.items() if key in ("scale", "enable_gqa")}


PASS = Pass(on_float=make_masks_shallow)
