"""Taking a tiny language model through the stages in this process."""

import json

import torch

from tests.fixtures.tiny_repositories import save_tokenizer
from tests.worker.lowering import (
    NO_SEARCH,
    context_in,
    draft_of,
    invocation,
    method,
    model_of,
    traced,
)
from toolchain.protocol import PLAN_FILE
from toolchain.worker.core.calls import inputs_digest
from toolchain.worker.stages import plan

CONTEXT = 32
TOKENS = torch.randint(4, 128, (CONTEXT,), generator=torch.Generator().manual_seed(1))
_TASKS = "toolchain.worker.tasks"


def saved(make, folder):
    """With gains and biases that are not all alike, as they are in a new model."""
    torch.manual_seed(0)
    model = make().eval()
    for it in (it for it in model.parameters() if it.dim() == 1):
        it.data += 0.2 * torch.randn_like(it)
    model.save_pretrained(folder / "net")
    save_tokenizer(folder / "net")
    return model


def texts(root):
    generator = torch.Generator().manual_seed(0)
    return [(torch.randint(4, 128, (1, CONTEXT), generator=generator), None) for _ in range(6)]


def model_in(folder, context=CONTEXT, chunk=8):
    cache = "toolchain.worker.backends.qnn.kv_cache"
    factory = invocation(
        f"{_TASKS}.text_generation:build", context=context, chunk=chunk, kv_cache=cache
    )
    methods = dict.fromkeys(("prefill_forward", "kv_forward"), method(["tokens", "position"]))
    about = dict.fromkeys(("layout", "objectness", "decode", "labels", "label_ids", "read"))
    return model_of("", methods=methods, task="text-generation") | {
        "factory": factory | {"files": {"repository": str(folder / "net")}},
        "about": about | {"tokenizer": str(folder / "net")},
    }


def traced_in(folder, **sizes):
    """The context, and the job of a plan without its draft."""
    context, data = context_in(folder), {"root": ".", "loader": invocation(f"{__name__}:texts")}
    samples = [
        {"index": n, "id": str(n), "sha256": inputs_digest((it,))}
        for n, (it, _) in enumerate(texts(folder))
    ]
    code = invocation(f"{_TASKS}.text_drivers:drive")["code"]
    driver = {"code": code, "constants": {}, "most_calls": 100}
    job = traced(context, model_in(folder, **sizes), samples, driver, data)[1]
    return context, job | NO_SEARCH | {"samples": samples}


def planned(folder, precision, **sizes):
    context, job = traced_in(folder, **sizes)
    plan.run(job | {"draft": draft_of("qnn", lambda _: True, precision=precision)}, context)
    return context, job, json.loads((folder / PLAN_FILE).read_text())
