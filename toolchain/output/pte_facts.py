"""What `inspect` shows of a `.pte` file, and the manifest holds under `pte`."""

from typing import NotRequired

from typing_extensions import TypedDict


class ValueFacts(TypedDict):
    dtype: str
    shape: list[int] | None
    dim_order: NotRequired[list[int]]
    dynamic: NotRequired[bool]
    """The shape is an upper bound."""
    value: NotRequired[int | float | bool | str]
    """Of a constant method."""


class QnnFacts(TypedDict):
    soc: str
    htp: str
    vtcm_mb: int
    sdk_build_id: str | None
    performance_mode: NotRequired[str]


class DelegateFacts(TypedDict):
    backend: str
    bytes: int
    sha256: str
    qnn: NotRequired[QnnFacts]


class MethodFacts(TypedDict):
    name: str
    inputs: list[ValueFacts]
    outputs: list[ValueFacts]
    delegates: list[DelegateFacts]
    cpu_kernels: list[str]


class PteFacts(TypedDict):
    bytes: int
    methods: list[MethodFacts]
    named_data_bytes: int
    """XNNPACK keeps its weights here, outside its payloads."""


def delegates_of(facts: PteFacts) -> list[DelegateFacts]:
    return [delegate for method in facts["methods"] for delegate in method["delegates"]]


def libraries_of(facts: PteFacts) -> list[str]:
    """By their names in ExecuTorch's CMake build."""
    kernels = (it for method in facts["methods"] for it in method["cpu_kernels"])
    used = {it.partition("::")[0] for it in kernels} | {it["backend"] for it in delegates_of(facts)}
    return sorted({_LIBRARIES.get(name, name) for name in used - {"executorch_prim"}})


_LIBRARIES = {
    "XnnpackBackend": "xnnpack_backend",
    "QnnBackend": "qnn_executorch_backend",
    "aten": "portable_ops_lib",
    "dim_order_ops": "portable_ops_lib",
    "quantized_decomposed": "quantized_ops_lib",
    "llama": "custom_ops",
}
