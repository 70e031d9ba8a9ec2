"""The host's `.pte` reader against ExecuTorch's own deserializer."""

import hashlib

import pytest
import torch
from executorch.backends.qualcomm.serialization.qc_schema import QnnExecuTorchHtpPerformanceMode
from executorch.backends.qualcomm.serialization.qc_schema_serialize import flatbuffer_to_option
from executorch.exir import schema, to_edge
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.tensor import get_scalar_type

from tests.worker.forked import in_a_fork
from tests.worker.lowering import graph_of, pte_of
from toolchain.catalog.backends.qnn import PERFORMANCE_MODES
from toolchain.output.pte import inspect_pte


def value_facts(value, is_constant=False):
    if not isinstance(tensor := value.val, schema.Tensor):
        name = type(tensor).__name__
        facts = {"dtype": {"Double": "float"}.get(name, name.lower()), "shape": None}
        (content,) = vars(tensor).values() or [None]
        return facts | ({"value": content} if is_constant else {})
    dtype = str(get_scalar_type(tensor.scalar_type)).removeprefix("torch.")
    facts = {"dtype": dtype, "shape": list(tensor.sizes)}
    if list(tensor.dim_order) != sorted(tensor.dim_order):
        facts["dim_order"] = list(tensor.dim_order)
    return facts | ({"dynamic": True} if tensor.shape_dynamism else {})


def their_facts(content):
    file = deserialize_pte_binary(content)

    def delegate_facts(delegate):
        payload = file.program.backend_delegate_data[delegate.processed.index].data
        facts = {"backend": delegate.id, "bytes": len(payload)}
        facts["sha256"] = hashlib.sha256(payload).hexdigest()
        if delegate.id == "QnnBackend":
            options = flatbuffer_to_option(delegate.compile_specs[0].value)
            soc, mode = options.soc_info, options.backend_options.htp_options.performance_mode
            assert options.log_level.name == "kLogLevelError"
            facts["qnn"] = {
                "soc": soc.soc_model.name,
                "htp": soc.htp_info.htp_arch.name,
                "vtcm_mb": soc.htp_info.vtcm_size_in_mb,
                "sdk_build_id": "v2.51.0.260929181845",
                "performance_mode": mode.name.removeprefix("kHtp").lower(),
            }
        return facts

    methods = [
        {
            "name": plan.name,
            "inputs": [value_facts(plan.values[it]) for it in plan.inputs],
            "outputs": [value_facts(plan.values[it], not plan.inputs) for it in plan.outputs],
            "delegates": [delegate_facts(it) for it in plan.delegates],
            "cpu_kernels": sorted(f"{it.name}.{it.overload}".rstrip(".") for it in plan.operators),
        }
        for plan in file.program.execution_plan
    ]
    named = sum(map(len, file.named_data.buffers)) if file.named_data else 0
    return {"bytes": len(content), "methods": methods, "named_data_bytes": named}


class Unusual(torch.nn.Module):
    def forward(self, image, ids, mask):
        return image.half() * 2, ids + 1, mask.to(torch.uint8)


def unusual_file(_):
    image = torch.zeros(2, 3, 4, 4).to(memory_format=torch.channels_last)
    inputs = (image, torch.zeros(5, dtype=torch.int16), torch.zeros(1, dtype=torch.bool))
    shapes = (None, {0: torch.export.Dim("length", max=9)}, None)
    programs = {"forward": torch.export.export(Unusual(), inputs, dynamic_shapes=shapes)}
    return to_edge(programs, {"count": 3, "rate": 0.5, "is_on": True}).to_executorch().buffer


def qnn_file(folder):
    return pte_of(graph_of(folder), "SM8650")


def xnnpack_file(folder):
    return pte_of(
        graph_of(folder, "tests.fixtures.nets:Varied", backend="xnnpack", precision="fp32")
    )


@pytest.mark.parametrize("make", [unusual_file, qnn_file, xnnpack_file])
def test_the_reader_sees_what_executorch_does(tmp_path, make):
    (file := tmp_path / "model.pte").write_bytes(in_a_fork(make, tmp_path))
    assert inspect_pte(file) == their_facts(file.read_bytes())


def test_the_performance_modes_have_executorchs_numbers():
    theirs = {it.value: it.name[4:].lower() for it in QnnExecuTorchHtpPerformanceMode}
    ours = {number: it.replace("-", "") for number, it in enumerate(PERFORMANCE_MODES)}
    assert ours == theirs | {0: "system"}
