"""ExecuTorch's quantizer with its defaults: plain.py CASE SAMPLES PRECISION FILE."""

import json
import sys
from itertools import islice
from pathlib import Path

import torch
from originals import original
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

CALIBRATION = 100


def quantized(model, samples, quantizer):
    prepared = prepare_pt2e(torch.export.export(model, samples[0]).module(), quantizer)
    with torch.no_grad():
        for inputs in samples:
            prepared(*inputs)
    return convert_pt2e(prepared)


def for_qnn(model, samples, precision):
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils

    quantizer = QnnQuantizer(soc_model=QcomChipset.SM8550)
    quantizer.set_default_quant_config(QuantDtype[f"use_{precision}"], is_conv_per_channel=True)
    options = utils.generate_htp_compiler_spec(use_fp16=False)
    specs = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8550, options)
    module = quantized(model, samples, quantizer)
    return utils.to_edge_transform_and_lower_to_qnn(module, samples[0], specs)


def for_xnnpack(model, samples, _):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from executorch.exir import to_edge_transform_and_lower

    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    module = quantized(model, samples, xnnpack_quantizer.XNNPACKQuantizer().set_global(config))
    program = torch.export.export(module, samples[0])
    return to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])


if __name__ == "__main__":
    case, source, precision, file = sys.argv[1:]
    model, samples_of = original(json.loads(case))
    lower = for_xnnpack if precision == "int8" else for_qnn
    edge = lower(model, list(islice(samples_of(source), CALIBRATION)), precision)
    Path(file).write_bytes(edge.to_executorch().buffer)
