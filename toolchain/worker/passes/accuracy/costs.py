"""What a choice of precisions costs on the phone, in multiply-accumulates at the first one.

It counts those, the bytes that each op reads and writes, each conversion between two kinds of
number, and each partition that a layer on the CPU adds.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from torch.fx import GraphModule, Node

from toolchain.catalog.backends.description import Backend, Precision
from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.joins import moves_values
from toolchain.worker.graph.magnitudes import plain_name
from toolchain.worker.graph.nodes import is_float
from toolchain.worker.graph.observers import watched
from toolchain.worker.graph.program import Methods
from toolchain.worker.graph.work import WEIGHTED_OPS, elements, multiply_adds

_KEEP_THE_RANGE = {"relu", "relu6", "hardtanh", "dropout", "max_pool2d", "pad"}
_BYTES_OF_A_CONVERSION = 3  # for each element


def keeps_its_range(node: Node) -> bool:
    """It is fused into the op before it, or only picks among that op's values."""
    return moves_values(node) or plain_name(node) in _KEEP_THE_RANGE


@dataclass(eq=False)
class Unit:
    """Ops that have to be at one precision."""

    nodes: dict[str, Node] = field(default_factory=dict)
    multiply_adds: int = 0
    values: int = 0  # that it reads and writes
    weights: int = 0
    borders: dict["Unit", int] = field(default_factory=lambda: defaultdict(int))  # in values


class Costs:
    def __init__(self, observed: Methods, backend: Backend, base: str) -> None:
        self._backend, self._base = backend, base
        self.unit_of: dict[str, Unit] = {}
        self.around: dict[str, dict[Unit, None]] = {}  # a tensor is wide if all of these are
        for method, program in observed.items():
            self._add(method, program.module)
        self.units = list(dict.fromkeys(self.unit_of.values()))

    def of(self, precisions: Mapping[Unit, str], units: Iterable[Unit] | None = None) -> float:
        """Of these units and their borders. Any that `precisions` lacks is at the base."""
        backend, total = self._backend, 0.0
        counted = dict.fromkeys(self.units if units is None else units)
        for unit in counted:
            own = backend.precision(precisions.get(unit, self._base))
            moved = (unit.values * own.bits[0] + unit.weights * own.bits[1]) / 8
            for other, values in unit.borders.items():
                theirs = backend.precision(precisions.get(other, self._base))
                part = 0.5 if other in counted else 1
                if _activations(theirs) != _activations(own):
                    moved += part * values * _BYTES_OF_A_CONVERSION
                if (theirs == backend.fallback) != (own == backend.fallback):
                    total += part * backend.partition_cost / 2
            total += unit.multiply_adds * own.cost + moved * backend.byte_cost
        return total

    def _add(self, method: str, module: GraphModule) -> None:
        ops = [it for it in module.graph.nodes if it.op == "call_function"]
        units = _units(ops, _ties(ops))
        for node, unit in units.items():
            unit.nodes[name := qualified(method, node.name)] = node
            self.unit_of[name] = unit
            sources = _sources(node)
            if not keeps_its_range(node):
                stored = sources[1:] if plain_name(node) in WEIGHTED_OPS else []
                read = [
                    it for it in sources if it not in stored and plain_name(node) != "embedding"
                ]
                unit.multiply_adds += multiply_adds(node)
                unit.weights += sum(map(elements, stored))
                unit.values += elements(node) + sum(map(elements, read))
            for other in (it for it in sources if units.get(it, unit) is not unit):
                unit.borders[units[other]] += elements(other)
                units[other].borders[unit] += elements(other)
        for node in (it for it in module.graph.nodes if it.op != "call_module"):
            reached = (units[it] for it in (node, *_readers(node)) if it in units)
            self.around[qualified(method, node.name)] = dict.fromkeys(reached)


def _activations(precision: Precision) -> tuple[int, bool]:
    """Between layers. A dynamic one takes and gives floats, and its cost covers its rounding."""
    return (
        (32, True)
        if precision.kind == "dynamic"
        else (precision.bits[0], precision.kind == "float")
    )


def _sources(node: Node) -> list[Node]:
    return [it for it in map(watched, node.all_input_nodes) if is_float(it)]


def _readers(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield user
        if user.op == "call_module" or keeps_its_range(user):
            yield from _readers(user)


def _ties(ops: list[Node]) -> Iterator[tuple[Node, Node]]:
    """QNN converts neither an input nor a stored tensor nor a sigmoid's result for one reader."""
    first_readers: dict[object, Node] = {}
    for node in ops:
        for source in _sources(node):
            if source.op != "call_function":
                yield node, first_readers.setdefault((source.op, source.target), node)
            elif keeps_its_range(node) or plain_name(source) in ("sigmoid", "hardsigmoid"):
                yield node, source


def _units(ops: list[Node], ties: Iterable[tuple[Node, Node]]) -> dict[Node, Unit]:
    groups = {node: [node] for node in ops}
    for pair in ties:
        smaller, larger = sorted((groups[it] for it in pair), key=len)
        if smaller is not larger:
            larger += smaller
            groups |= dict.fromkeys(smaller, larger)
    units = defaultdict[int, Unit](Unit)
    return {node: units[id(group)] for node, group in groups.items()}
