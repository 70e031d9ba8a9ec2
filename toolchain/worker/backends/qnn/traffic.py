"""The bytes that a file moves between the NPU and main memory, as the HTP compiler counts them.

It prints them only at a log level that a shipped file must not carry, since the app obeys it too.
"""

import re
from typing import Any

from executorch.backends.qualcomm.serialization import qc_schema_serialize as serialize
from executorch.backends.qualcomm.serialization.qc_schema import QnnExecuTorchLogLevel
from executorch.exir.backend.compile_spec_schema import CompileSpec

from toolchain.protocol.results import Traffic
from toolchain.worker.backends.qnn.delegates import delegates_in

CHATTER = re.compile(r"\[(INFO|WARNING)\] \[Qnn ExecuTorch\]|\s*$|=====")
_GRAPH = re.compile(r"QnnGraph_create started for graph (\S+)")
_SUMMARY = re.compile(r"DDR bandwidth summary.*?spill_bytes=(\d+).*?read_total_bytes=(\d+)", re.S)


def talkative(specs: list[CompileSpec]) -> list[CompileSpec]:
    (spec,) = specs
    options = serialize.flatbuffer_to_option(spec.value)
    options.log_level = QnnExecuTorchLogLevel.kLogLevelInfo
    return [CompileSpec(spec.key, serialize.option_to_flatbuffer(options))]


def put_back(specs: list[CompileSpec], edge: Any) -> None:
    for delegate in delegates_in(edge):
        delegate._compile_specs = specs


def by_method(lines: list[str]) -> dict[str, Traffic]:
    """Summed over each method's partitions. Empty unless the compiler reported on all of them."""
    log = "".join(lines)
    methods, summaries = _GRAPH.findall(log), _SUMMARY.findall(log)
    if len(methods) != len(summaries):
        return {}
    found = {name: Traffic(read_bytes=0, spilled_bytes=0) for name in sorted(methods)}
    for name, (spilled, read) in zip(methods, summaries, strict=True):
        found[name]["read_bytes"] += int(read)
        found[name]["spilled_bytes"] += int(spilled)
    return found
