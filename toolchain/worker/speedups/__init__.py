"""Shortcuts through the hot spots of every backend's lowering. None changes a byte."""

from toolchain.worker.core.upstream import ONLY_1_6

MADE_FOR = {
    "deferred_codegen": ONLY_1_6,
    "graph_reading": ONLY_1_6,
    "idle_decomposition": ONLY_1_6,
    "idle_passes": ONLY_1_6,
    "idle_retraces": ONLY_1_6,
    "op_listing": ONLY_1_6,
    "quantized_shapes": ONLY_1_6,
}
FOR_HUB_MODELS = {"unmapped_checkpoints": {"transformers": ("5.27.1",), "safetensors": ("0.8.0",)}}
