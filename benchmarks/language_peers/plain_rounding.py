"""Prints the KL of torchao's default 8da4w: plain_rounding.py REPOSITORY TEXTS LINE..."""

import copy
import sys
from pathlib import Path

import torch
import transformers
from torchao import quantization
from torchao.quantization.granularity import PerAxis, PerGroup

if __name__ == "__main__":
    repository, texts, *lines = sys.argv[1:]
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    rounded = copy.deepcopy(model)
    rounded.lm_head.weight = torch.nn.Parameter(rounded.lm_head.weight.clone())
    table = quantization.IntxWeightOnlyConfig(torch.int8, PerAxis(0))
    quantization.quantize_(rounded, table, lambda it, _: isinstance(it, torch.nn.Embedding))
    linears = quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32))
    quantization.quantize_(rounded, linears)
    paragraphs = Path(texts).read_text("utf-8").splitlines()
    ids = torch.tensor([tokenizer(paragraphs[int(it) - 1])["input_ids"][:64] for it in lines])
    with torch.no_grad():
        wanted, got = (it(ids).logits.log_softmax(-1) for it in (model, rounded))
    print(f"\n{float((wanted.exp() * (wanted - got)).sum(-1).mean())}")
