"""Tiny language models as QNN files, driven as ExecuTorch's runner does, against transformers."""

import json

import pytest
import torch
import transformers as hub

from tests.fixtures.qnn_runner import QnnRunner
from tests.fixtures.tiny_repositories import DECODER, MODELS
from tests.worker.forked import in_a_fork
from tests.worker.language_models import TOKENS, planned, saved
from toolchain.output.pte import inspect_pte
from toolchain.protocol import PTE_FILE
from toolchain.worker.measure.closeness import sqnr_db
from toolchain.worker.stages import lower


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def lowered(folder, precision, **sizes):
    context, job, plan = planned(folder, precision, **sizes)
    (folder / "chosen.json").write_text(json.dumps(plan))
    job |= {"plan": "chosen.json", "soc": "SM8650"}
    job |= {"options": {"share_weights": False, "performance_mode": None}}
    return lower.run(job | {"constants": job["script"]["traced"]["constants"]}, context)


def in_two_turns(folder, precision, has_a_window):
    """Each has a prompt and an answer. The last answer fills the context."""
    result = lowered(folder, precision)
    runner, tokens = QnnRunner(folder / PTE_FILE, has_a_window), TOKENS.tolist()
    scores = [runner.prefill(tokens[:11]), *map(runner.decode, tokens[11:14])]
    scores += [runner.prefill(tokens[14:23]), *map(runner.decode, tokens[23:-1])]
    return result, torch.cat(scores).numpy()


def scores_of_transformers(folder, tokens):
    model = hub.AutoModelForCausalLM.from_pretrained(folder / "net", attn_implementation="eager")
    return model(tokens[None]).logits[0].detach()


@pytest.mark.parametrize(
    ("name", "precision", "least"),
    [
        *((it, "16a8w", 25) for it in ("llama", "qwen2", "qwen3", "gemma", "gpt2")),
        *((it, "16a8w", 25) for it in ("gemma2", "gemma3")),
        slow("qwen2", "16a4w", 8),
        slow("gemma3", "fp16", 40),
        slow("gpt2", "16a16w", 40),
        slow("llama", "8a8w", 8),
    ],
)
def test_a_file_answers_the_runner_as_transformers_does(tmp_path, name, precision, least):
    saved(MODELS[name], tmp_path)
    result, got = in_a_fork(in_two_turns, tmp_path, precision, name in ("gemma2", "gemma3"))
    wanted = scores_of_transformers(tmp_path, TOKENS[:-1])
    assert min(map(sqnr_db, wanted, torch.tensor(got))) > least
    assert not result["cpu_ops"]
    methods = {it["name"]: it for it in inspect_pte(tmp_path / PTE_FILE)["methods"]}
    assert [len(methods[it]["delegates"]) for it in ("prefill_forward", "kv_forward")] == [1, 1]
    codes = {"fp16": "float32", "8a8w": "uint8"}.get(precision, "uint16")
    assert {it["dtype"] for it in methods["kv_forward"]["outputs"][1:]} == {codes}
    is_rotated = any(it["repair"] == "rotation" for it in result["repairs"])
    assert is_rotated == (precision != "fp16" and name not in ("gemma2", "gemma3"))


def in_one_chunk(folder):
    lowered(folder, "16a8w", context=128, chunk=32)
    return QnnRunner(folder / PTE_FILE).prefill(TOKENS.tolist()).numpy()


@pytest.mark.slow
def test_a_long_chunk_gets_all_of_its_positions_in_each_layer(tmp_path):
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 9, "num_key_value_heads": 3}
    sizes |= {"head_dim": 64, "hidden_size": 576, "max_position_embeddings": 128}
    config = hub.LlamaConfig(**DECODER | sizes | {"initializer_range": 0.04})
    saved(lambda: hub.LlamaForCausalLM(config), tmp_path)
    got = torch.tensor(in_a_fork(in_one_chunk, tmp_path))
    assert min(map(sqnr_db, scores_of_transformers(tmp_path, TOKENS), got)) > 25
