"""What there is to know about a pass without importing it, and the switches of the repairs."""

from dataclasses import dataclass
from typing import Literal

from toolchain.catalog.options import Option

Kind = Literal["static", "dynamic", "float"]
STATIC: tuple[Kind, ...] = ("static",)
QUANTIZED: tuple[Kind, ...] = ("static", "dynamic")
ALWAYS: tuple[Kind, ...] = ("static", "dynamic", "float")


@dataclass(frozen=True)
class Pass:
    module: str  # below toolchain.worker; it defines PASS
    kinds: tuple[Kind, ...]  # of the precisions at which it runs
    switch: Option | None = None  # the key under `repairs` that turns it off
    options: tuple[Option, ...] = ()  # keys of a target
    needs: Literal["nothing", "trials", "an aim"] = "nothing"  # only `auto` has an aim

    @property
    def name(self) -> str:
        return self.module.rpartition(".")[2]


def switch(name: str, description: str) -> Option:
    return Option(name, bool, True, description)


BIASES = switch("biases", "Widen weight scales where a bias would not fit int32.")
INTEGERS = switch("integers", "Keep integer arithmetic exact.")
MASKS = switch("masks", "Keep an attention mask of a huge negative from swamping the scores.")
PADDING = switch("padding", "Rewrite padding that a backend cannot take as it stands.")
PARTS = switch("parts", "Keep the parts of a tensor that differ in scale from sharing one range.")
POSITIONS = switch("positions", "Store the position codes that follow from the sizes alone.")
REWRITES = switch("rewrites", "Write an op that a backend cannot take in an equal form.")
ROTATION = switch("rotation", "Spread a language model's outliers over all of its channels.")
SCALES = switch("scales", "Fold a constant scale and shift into the layer before it.")
SHARED = switch("shared_layers", "Give each call of a layer its own parameters, if sharing fails.")
SATURATION = switch("saturation", "Cut the range before an activation to what it lets through.")

KEEP_AT_8_BITS = Option(
    "keep_at_8_bits", float, 0.33,
    "The largest share of 4-bit weights that may get 8 bits, where their layers are sensitive.",
    {"ge": 0, "le": 1},
)  # fmt: skip

_ACCURACY = "passes.accuracy"
EQUALIZATION = Pass(f"{_ACCURACY}.equalization", STATIC, needs="trials")
GATED_EQUALIZATION = Pass(f"{_ACCURACY}.gated_equalization", STATIC, needs="an aim")
CLIPPING = Pass(f"{_ACCURACY}.clipping", STATIC, needs="trials")
BIAS_CORRECTION = Pass(f"{_ACCURACY}.bias_correction", STATIC, needs="trials")
MIXING = Pass(f"{_ACCURACY}.mixing", STATIC, needs="an aim")
