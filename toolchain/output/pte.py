"""What a `.pte` file needs, read from its flatbuffer without ExecuTorch.

The field numbers follow ExecuTorch's program.fbs and qc_compiler_spec.fbs, which only ever grow.
"""

import hashlib
import math
import mmap
import re
import struct
from pathlib import Path
from typing import Any

from flatbuffers import number_types as kinds
from flatbuffers.table import Table

from toolchain.catalog.backends.qnn import PERFORMANCE_MODES, SOCS
from toolchain.errors import UsageError
from toolchain.output.pte_facts import DelegateFacts, MethodFacts, PteFacts, QnnFacts, ValueFacts

_DTYPES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32",
    7: "float64", 11: "bool", 12: "qint8", 13: "quint8", 14: "qint32", 15: "bfloat16",
    27: "uint16", 28: "uint32", 29: "uint64",
}  # fmt: skip
_VALUE_KINDS = {1: "none", 2: "int", 3: "bool", 4: "float", 5: "tensor", 6: "str"}
_SCALARS = {"int": kinds.Int64Flags, "bool": kinds.BoolFlags, "float": kinds.Float64Flags}
_QNN_BUILD_ID = re.compile(rb"v\d+\.\d+\.\d+\.\d{6,}(?:_\d+)?")
_QNN_HEADER_BYTES = 2**16


class _Table:
    """A flatbuffer table, with its fields by number."""

    def __init__(self, data: Any, pointer: int) -> None:
        self._data = data
        self._table = Table(data, pointer + struct.unpack_from("<I", data, pointer)[0])

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))

    def has(self, field: int) -> bool:
        return bool(self._offset(field))

    def number(self, field: int, kind: Any) -> int:
        return int(self.scalar(field, kind))

    def scalar(self, field: int, kind: Any) -> Any:
        return kind.py_type(self._table.GetSlot(4 + 2 * field, 0, kind))

    def table(self, field: int) -> "_Table":
        if not (offset := self._offset(field)):
            raise IndexError("a required table is missing")
        return _Table(self._data, self._table.Pos + offset)

    def span(self, field: int, item_size: int = 1) -> range:
        """The position of each item of a vector."""
        if not (offset := self._offset(field)):
            return range(0)
        start = self._table.Vector(offset)
        end = start + self._table.VectorLen(offset) * item_size
        if end > len(self._data):
            raise IndexError("a vector runs past the end")
        return range(start, end, item_size)

    def bytes(self, field: int) -> bytes:
        span = self.span(field)
        return bytes(self._data[span.start : span.stop])

    def text(self, field: int) -> str:
        return self.bytes(field).decode()

    def ints(self, field: int) -> list[int]:
        return [struct.unpack_from("<i", self._data, at)[0] for at in self.span(field, 4)]

    def tables(self, field: int) -> list["_Table"]:
        return [_Table(self._data, at) for at in self.span(field, 4)]


def inspect_pte(path: Path) -> PteFacts:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Give the path of a .pte file.")
    with path.open("rb") as file:
        if not re.fullmatch(rb"ET\d\d", file.read(8)[4:]):
            raise UsageError(f"{path} is not an ExecuTorch program: it lacks the .pte signature.")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return _Program(data).facts()
            except (struct.error, IndexError, TypeError, UnicodeDecodeError) as error:
                raise UsageError(
                    f"{path} is cut off or damaged ({type(error).__name__}: {error}). "
                    "Copy or build it again."
                ) from error


class _Program:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        size, base = struct.unpack_from("<QQ", data, 16) if data[8:10] == b"eh" else (0, 0)
        self._require(size)
        self.root = _Table(data, 0)
        self.segments = []
        for segment in self.root.tables(4):
            start = base + segment.number(0, kinds.Uint64Flags)
            self.segments.append(range(start, start + segment.number(1, kinds.Uint64Flags)))
        self._require(max((segment.stop for segment in self.segments if segment), default=0))

    def _require(self, size: int) -> None:
        if size > len(self.data):
            raise IndexError(f"it has {len(self.data):,} of at least {size:,} bytes")

    def facts(self) -> PteFacts:
        if not (plans := self.root.tables(1)) or not all(plan.text(0) for plan in plans):
            raise IndexError("it has no method, or one without a name")
        return {
            "bytes": len(self.data),
            "methods": [self._method(plan) for plan in plans],
            "named_data_bytes": sum(
                len(self.segments[index])
                for index in {it.number(1, kinds.Uint32Flags) for it in self.root.tables(7)}
            ),
        }

    def _method(self, plan: _Table) -> MethodFacts:
        values = plan.tables(2)
        is_constant = not any(chain.span(2, 4) for chain in plan.tables(5))
        output = _constant if is_constant else _value
        kernels = {f"{op.text(0)}.{op.text(1)}".rstrip(".") for op in plan.tables(6)}
        return {
            "name": plan.text(0),
            "inputs": [_value(values[index]) for index in plan.ints(3)],
            "outputs": [output(values[index]) for index in plan.ints(4)],
            "delegates": [self._delegate(delegate) for delegate in plan.tables(7)],
            "cpu_kernels": sorted(kernels),
        }

    def _delegate(self, delegate: _Table) -> DelegateFacts:
        reference = delegate.table(1)
        index, in_segment = (
            reference.number(1, kinds.Uint32Flags),
            reference.number(0, kinds.Int8Flags),
        )
        span = self.segments[index] if in_segment else self.root.tables(3)[index].span(0)
        with memoryview(self.data) as view, view[span.start : span.stop] as payload:
            sha256, head = hashlib.sha256(payload).hexdigest(), bytes(payload[:_QNN_HEADER_BYTES])
        facts: DelegateFacts = {"backend": delegate.text(0), "bytes": len(span), "sha256": sha256}
        for spec in delegate.tables(2):
            if spec.text(0) == "qnn_compile_spec":
                facts["qnn"] = _qnn(_Table(spec.bytes(1), 0), head)
        return facts


def _value(value: _Table) -> ValueFacts:
    kind = _VALUE_KINDS.get(value.number(0, kinds.Uint8Flags), "list")
    if kind != "tensor":
        return {"dtype": kind, "shape": None}
    tensor = value.table(1)
    number = tensor.number(0, kinds.Int8Flags)
    facts: ValueFacts = {
        "dtype": _DTYPES.get(number, f"type {number}"),
        "shape": tensor.ints(2),
    }
    if (order := list(tensor.bytes(3))) != sorted(order):
        facts["dim_order"] = order
    if tensor.number(8, kinds.Int8Flags):
        facts["dynamic"] = True
    return facts


def _constant(value: _Table) -> ValueFacts:
    facts = _value(value)
    if facts["dtype"] == "str":
        facts["value"] = value.table(1).text(0)
    elif kind := _SCALARS.get(facts["dtype"]) if facts["shape"] is None else None:
        number = value.table(1).scalar(0, kind)
        facts["value"] = number if math.isfinite(number) else str(number)
    return facts


def _qnn(options: _Table, payload_head: bytes) -> QnnFacts:
    soc_info, for_backends = options.table(0), options.table(1)
    model, htp = soc_info.number(0, kinds.Int32Flags), soc_info.table(1)
    build_id = _QNN_BUILD_ID.search(payload_head)
    facts: QnnFacts = {
        "soc": next((name for name, soc in SOCS.items() if soc.model == model), f"model {model}"),
        "htp": f"V{htp.number(0, kinds.Int32Flags)}",
        "vtcm_mb": htp.number(1, kinds.Uint32Flags),
        "sdk_build_id": build_id[0].decode() if build_id else None,
    }
    if for_backends.has(1):  # a file for Qualcomm's GPU has no options for the HTP
        mode = for_backends.table(1).number(1, kinds.Int32Flags)
        facts["performance_mode"] = dict(enumerate(PERFORMANCE_MODES)).get(mode, f"mode {mode}")
    return facts
