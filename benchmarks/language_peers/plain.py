"""A Llama model at 8da8w with plain ExecuTorch and torchao: plain.py REPOSITORY FILE."""

import sys
from pathlib import Path

import executorch.extension.llm.custom_ops.custom_ops
import executorch.kernels.quantized  # noqa: F401
import torch
import transformers
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from torchao import quantization
from torchao.quantization.granularity import PerAxis

CONTEXT, CHUNK = 512, 128


def attention(layer, query, keys, values, mask, scaling=None, start=None, **_):
    query, keys, values = (it.transpose(1, 2) for it in (query, keys, values))
    torch.ops.llama.update_cache(keys, layer.keys, start)
    torch.ops.llama.update_cache(values, layer.values, start)
    cached = (layer.keys, layer.values)
    return torch.ops.llama.custom_sdpa(query, *cached, start, None, 0.0, True, scaling), None


class Cached(torch.nn.Module):
    def __init__(self, repository):
        super().__init__()
        transformers.AttentionInterface.register("cached", attention)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            repository, dtype=torch.float32, attn_implementation="cached"
        )
        config = self.model.config
        for layer in self.model.model.layers:
            for name in ("keys", "values"):
                shape = (1, CONTEXT, config.num_key_value_heads, config.head_dim)
                layer.self_attn.register_buffer(name, torch.zeros(shape))
        self.model.lm_head.weight = torch.nn.Parameter(self.model.lm_head.weight.clone())
        self.model.model.embed_tokens.padding_idx = None

    def forward(self, tokens, position):
        start = position[0].item()
        torch._check(start >= 0)
        torch._check(start + tokens.shape[1] <= CONTEXT)
        ids = (torch.arange(tokens.shape[1]) + position)[None]
        return self.model(input_ids=tokens, position_ids=ids, use_cache=False, start=start).logits


if __name__ == "__main__":
    model = Cached(sys.argv[1]).eval()
    table = quantization.IntxWeightOnlyConfig(torch.int8, PerAxis(0))
    quantization.quantize_(model, table, lambda it, _: isinstance(it, torch.nn.Embedding))
    linears = quantization.Int8DynamicActivationIntxWeightConfig(torch.int8, PerAxis(0))
    quantization.quantize_(model, linears)
    example = (torch.ones(1, 3, dtype=torch.long), torch.tensor([0]))
    shapes = ({1: torch.export.Dim("tokens", max=CHUNK)}, None)
    with torch.no_grad():
        program = torch.export.export(model, example, dynamic_shapes=shapes, strict=False)
    edge = to_edge_transform_and_lower(
        program,
        partitioner=[XnnpackPartitioner()],
        compile_config=EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True),
    )
    lowered = edge.to_executorch(ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True))
    with Path(sys.argv[2]).open("wb") as file:
        lowered.write_to_file(file)
