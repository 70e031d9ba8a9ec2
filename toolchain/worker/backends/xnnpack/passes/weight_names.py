"""With XNNPACK's weight cache on, as on Android, a layer can get another's packed weights.

The cache serves a whole process, and knows packed weights by the names of the weights and the
bias. Those are hashes of their bytes. Packing also takes in the scales and zero points of the
input, the weights and the output, so here the name of the bias, or else of the weights, covers all
of that. A dynamically quantized layer is packed with its bias, but known by its weights alone.

A quantized layer always gets such a name, since another file may hold it with other ranges or
another bias. A layer in float gets one only if it clashes within the file.
"""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as schema
from executorch.backends.xnnpack.utils.xnnpack_constants import XNN_INVALID_VALUE_ID

from toolchain.protocol.results import Repair
from toolchain.worker.core.upstream import require_fit
from toolchain.worker.graph.nodes import repair_of
from toolchain.worker.passes.base import Pass

MADE_FOR = {"executorch": ("1.6.0",)}
_HOOKS = {"get_node_visitors", "serialize_xnnpack_binary"}


@contextmanager
def named_by_their_packing() -> Iterator[list[Repair]]:
    """For one lowering, which fills the list."""
    require_fit(
        "XNNPACK's weight cache", MADE_FOR, lambda: vars(xnnpack_preprocess).keys() >= _HOOKS
    )
    visitors, serialize = (getattr(xnnpack_preprocess, it) for it in sorted(_HOOKS))
    first_packings: dict[tuple[str, ...], str] = {}
    repairs: list[Repair] = []
    started: list[tuple[Any, Any]] = []

    def start_a_partition(program: Any, external_ids: Any, store: Any) -> Any:
        started.append((program, store))
        return visitors(program, external_ids, store)

    def finish_a_partition(graph: Any, constants: bytearray) -> Any:
        program, store = started.pop()
        clashing = _Partition(graph, store).rename(first_packings)
        nodes = {it.meta.get("debug_handle"): it for it in program.graph.nodes if _is_layer(it)}
        detail = "it is kept apart from its twin in XNNPACK's weight cache"
        repairs.extend(
            repair_of("shared layer", nodes[it], detail) for it in clashing if it in nodes
        )
        return serialize(graph, constants)

    with patch.multiple(
        xnnpack_preprocess,
        get_node_visitors=start_a_partition,
        serialize_xnnpack_binary=finish_a_partition,
    ):
        yield repairs


def _is_layer(node: Any) -> bool:
    return getattr(node.target, "__name__", "") in (
        "aten.linear.default",
        "aten.convolution.default",
    )


class _Partition:
    def __init__(self, graph: Any, store: Any) -> None:
        self._graph, self._store = graph, store
        self._values = {_tensor(it.xvalue_union).id_out: it.xvalue_union for it in graph.xvalues}

    def rename(self, first_packings: dict[tuple[str, ...], str]) -> list[int]:
        """Gives the debug handles of the layers that clashed with an earlier one."""
        clashing, wanted = [], []
        for node in self._graph.xnodes:
            layer = node.xnode_union
            if not hasattr(layer, "filter_id") or not self._name(layer.filter_id):
                continue
            ranges = getattr(self._values[layer.input1_id], "quant_params", None)
            is_dynamic = isinstance(ranges, schema.PerTokenDynamicQuant)
            field = "bias_id" if self._name(layer.bias_id) and not is_dynamic else "filter_id"
            packing = f"{(names := self._names(layer))}{self._packing(layer)}"
            known_as = names[:1] if is_dynamic else names
            clashes = first_packings.setdefault(known_as, packing) != packing
            clashing += [node.debug_handle] * clashes
            old = new = self._name(getattr(layer, field))
            if clashes or ranges:
                new = hashlib.sha256(packing.encode()).hexdigest()
            wanted.append((layer, field, old, new))
        self._give_names(wanted)
        return clashing

    def _give_names(self, wanted: list[tuple[Any, str, str, str]]) -> None:
        first_names = {old: new for _, _, old, new in wanted if old == new}
        named: dict[int, str] = {}
        for layer, field, old, new in wanted:
            if old != new:
                content = bytes(self._store.buffers[self._store.key_to_buffer_idx[old]])
                if first_names.setdefault(old, new) != new:
                    # The runtime finds a name by its data's address, and equal data is stored once.
                    content += bytes.fromhex(new)
                self._store.add_named_data(new, content, self._store.pte_data[old].alignment)
            if named.setdefault(getattr(layer, field), new) != new:
                setattr(layer, field, self._copy_of(getattr(layer, field)))
            self._constant(getattr(layer, field)).named_key = new
        in_use = {it.named_key for it in self._graph.constant_data}
        for old in {old for _, _, old, _ in wanted} - in_use:
            del self._store.pte_data[old]

    def _copy_of(self, number: int) -> int:
        value, graph = copy.deepcopy(self._values[number]), self._graph
        graph.constant_data.append(replace(self._constant(number)))
        tensor = _tensor(value)
        tensor.id_out, tensor.constant_buffer_idx = len(graph.xvalues), len(graph.constant_data) - 1
        graph.xvalues.append(schema.XValue(xvalue_union=value))
        self._values[tensor.id_out] = value
        return int(tensor.id_out)

    def _constant(self, number: int) -> Any:
        return self._graph.constant_data[_tensor(self._values[number]).constant_buffer_idx]

    def _name(self, number: int) -> str:
        """Empty for a tensor that is absent or computed."""
        return "" if number == XNN_INVALID_VALUE_ID else str(self._constant(number).named_key)

    def _names(self, layer: Any) -> tuple[str, str]:
        return self._name(layer.filter_id), self._name(layer.bias_id)

    def _packing(self, layer: Any) -> str:
        """All but the bytes of the weights and the bias that decides how they are packed."""
        facts = [type(layer).__name__, _tensor(self._values[layer.filter_id]).dims]
        facts += map(self._encoding, (layer.input1_id, layer.filter_id, layer.output_id))
        if isinstance(layer, schema.XNNNodeConv):
            facts.append(layer.groups)
            is_pointwise = layer.kernel_height == layer.kernel_width == 1
            if is_pointwise or isinstance(layer, schema.XNNConvTranspose2d):  # these pick a kernel
                steps = ("padding", "subsampling", "dilation")
                facts += [it for key, it in sorted(vars(layer).items()) if key.startswith(steps)]
        return repr(facts)

    def _encoding(self, number: int) -> list[object]:
        value = self._values[number]
        facts: list[object] = [int(_tensor(value).datatype)]
        match getattr(value, "quant_params", None):
            case schema.PerTensorQuant() as it:
                facts += [float(it.scale), int(it.zero_point)]
            case schema.PerChannelQuant() | schema.PerChannelGroupQuant() as it:
                facts.append(self._graph.constant_data[it.scale_buffer_idx].named_key)
        return facts


def _tensor(value: Any) -> Any:
    return getattr(value, "tensor_value", value)


PASS = Pass(while_lowering=named_by_their_packing)
