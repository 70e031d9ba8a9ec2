"""SmolLM2's build for the NPU beside a plain script, each once and with evaluation off.

    .venv/bin/python -m benchmarks.chat

Both calibrate on 8 chats, at a context of 128 tokens.
"""

from benchmarks.hub import PEERS, our_build, peer, timed
from benchmarks.measuring import cpu_name
from toolchain.pipeline.fetch import fetch_recipe
from toolchain.progress import Progress
from toolchain.recipe.load import load_recipe
from toolchain.recipe.shipped import RECIPES
from toolchain.store.cache import Cache

RECIPE = "smollm2-135m-chat"
UNEVALUATED = {
    "extends": RECIPE,
    "model": {"args": {"context": 128}},
    "data": {"calibration": 8, "evaluation": 0},
    "targets": {"cpu": None, "npu": {"precision": "16a8w"}},
}

if __name__ == "__main__":
    hub = fetch_recipe(load_recipe(RECIPE), Progress(), only=["hub"], locked=True)["hub"]
    print(f"On {cpu_name()}:")
    with Cache.default().scratch() as folder:
        with peer(RECIPE) as (python, variables):
            chats = RECIPES / "smollm2/chats.jsonl"
            command = [*python, PEERS / "plain_npu.py", hub, chats, "plain.pte"]
            plain = timed("plain ExecuTorch", command, folder, variables)
        ours = our_build(folder, "ours", UNEVALUATED)
    print(f"Its build: {plain.seconds / ours.seconds:.2f} times as fast as the plain script (2)")
    print(f"Its memory: {ours.peak_bytes / 1e9:.2f} GB (5)")
