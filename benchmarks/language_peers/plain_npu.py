"""A Llama model at 16a8w with ExecuTorch's QNN defaults: plain_npu.py REPOSITORY CHATS FILE.

It has the two methods and the cache of ptebuild's file, and none of the repairs.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils import utils
from torchao.quantization.pt2e import MinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

CONTEXT, CALIBRATION = 128, 8
ROWS = {"prefill_forward": 32, "kv_forward": 1}


def attention(layer, query, key, value, mask, scaling=None, past=None, new=None, **_):
    keys, values = past[layer.layer_idx]
    new.append((key.transpose(2, 3), value))
    keys, values = torch.cat([keys, new[-1][0]], 3), torch.cat([values, value], 2)
    copies = query.shape[1] // key.shape[1]
    grouped = (query * scaling).reshape(1, key.shape[1], -1, query.shape[3])
    mixed = (grouped @ keys + mask.repeat(1, 1, copies, 1)).softmax(-1) @ values
    return mixed.reshape(query.shape).transpose(1, 2), None


class Step(torch.nn.Module):
    def __init__(self, repository):
        super().__init__()
        transformers.AttentionInterface.register("given", attention)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            repository, dtype=torch.float32, attn_implementation="given"
        )
        self.model.lm_head.weight = torch.nn.Parameter(self.model.lm_head.weight.clone())
        for parent in list(self.model.modules()):
            for name, layer in list(parent.named_children()):
                if type(layer).__name__.endswith("RMSNorm"):
                    norm = torch.nn.RMSNorm(len(layer.weight), layer.variance_epsilon)
                    norm.weight = layer.weight
                    setattr(parent, name, norm)
        curves = self.model.model.rotary_emb(torch.zeros(1), torch.arange(CONTEXT)[None])
        self.cos, self.sin = (torch.nn.Embedding.from_pretrained(it[0]) for it in curves)

    def forward(self, tokens, mask, positions, *cache):
        body, new, count = self.model.model, [], len(cache) // 2
        past = list(zip(cache[:count], cache[count:], strict=True))
        state, curves = body.embed_tokens(tokens), (self.cos(positions), self.sin(positions))
        for layer in body.layers:
            state = layer(state, mask, position_embeddings=curves, past=past, new=new)
        keys, values = zip(*new, strict=True)
        return self.model.lm_head(body.norm(state)), *keys, *values


def calls(model, tokens, rows, starts):
    """The inputs of some calls, with the cache that the float model wrote."""
    room, new, mask = CONTEXT - rows, [], causal(tokens.shape[1], 0, 0)
    model.model.model(tokens, mask, use_cache=False, past=empty(model.model.config), new=new)
    for start in starts:
        pad = torch.nn.functional.pad
        keys = [pad(it[..., :start], (0, room - start)) for it, _ in new]
        values = [pad(it[:, :, :start], (0, 0, 0, room - start)) for _, it in new]
        positions = torch.arange(start, start + rows, dtype=torch.int32)[None]
        own = tokens[:, start : start + rows].int()
        yield own, causal(rows, start, room), positions, *keys, *values


def empty(config):
    keys = torch.zeros(1, config.num_key_value_heads, config.head_dim, 0)
    return [(keys, keys.transpose(2, 3))] * config.num_hidden_layers


def causal(rows, filled, room):
    past = (torch.arange(room) < filled).expand(rows, room)
    return torch.where(torch.cat([past, torch.ones(rows, rows).tril() > 0], 1), 0, -255.0)[
        None, None
    ]


@torch.no_grad()
def quantized(model, texts, rows):
    samples = []
    for tokens in texts:
        starts = range(0, tokens.shape[1] - rows + 1, rows)
        samples += calls(model, tokens, rows, starts if rows > 1 else starts[-3:])
    quantizer = QnnQuantizer(soc_model=QcomChipset.SM8650)
    quantizer.set_default_quant_config(
        QuantDtype.use_16a8w, is_linear_per_channel=True, act_observer=MinMaxObserver
    )
    graph = torch.export.export(model, samples[0]).module(check_guards=False)
    prepared = prepare_pt2e(graph, quantizer)
    for inputs in samples:
        prepared(*inputs)
    return convert_pt2e(prepared), samples[0]


if __name__ == "__main__":
    repository, chats, file = sys.argv[1:]
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(repository), Step(repository)
    lines = Path(chats).read_text().splitlines()[:CALIBRATION]
    written = (tokenizer.apply_chat_template(json.loads(it)["messages"]) for it in lines)
    texts = [torch.tensor([it["input_ids"][:CONTEXT]]) for it in written]
    made = {name: quantized(model.eval(), texts, rows) for name, rows in ROWS.items()}
    options = utils.generate_htp_compiler_spec(use_fp16=False)
    specs = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, options)
    edge = utils.to_edge_transform_and_lower_to_qnn(
        {name: graph for name, (graph, _) in made.items()},
        {name: inputs for name, (_, inputs) in made.items()},
        dict.fromkeys(made, specs),
    )
    with Path(file).open("wb") as opened:
        edge.to_executorch().write_to_file(opened)
