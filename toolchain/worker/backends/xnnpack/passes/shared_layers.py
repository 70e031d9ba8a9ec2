"""The static quantizer skips a convolution whose bias it has met, and that file does not load."""

from dataclasses import replace

from toolchain.worker.passes import shared_layers

PASS = replace(
    shared_layers.PASS,
    on_float=lambda program, use: shared_layers.separate_shared_weights(
        program.module, of_biased_convolutions=use.quantization["kind"] == "static"
    ),
)
