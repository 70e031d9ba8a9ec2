"""CPUs, through XNNPACK."""

from toolchain.catalog import passes
from toolchain.catalog.backends.description import Backend, Precision
from toolchain.catalog.options import Option
from toolchain.catalog.passes import ALWAYS, QUANTIZED, STATIC, Pass

_OWN = "backends.xnnpack.passes"
_GROUP_SIZE = Option(
    "group_size", int, 32, "How many 4-bit weights share a scale, on the CPU.",
    {"ge": 32, "le": 1024, "multiple_of": 32},
)  # fmt: skip
_EMBEDDINGS = Option(
    "embeddings", str, None, "Quantize the embedding tables too.",
    choices=("int8", "int4"), elsewhere="cannot quantize embeddings apart",
)  # fmt: skip

XNNPACK = Backend(
    name="xnnpack",
    worker="toolchain.worker.backends.xnnpack",
    precisions=(
        Precision(name="int8", kind="static", bits=(8, 8)),
        Precision(name="int8-dynamic", kind="dynamic", bits=(8, 8), cost=1.3),
        Precision(name="8da8w", kind="dynamic", bits=(8, 8), cost=1.3, weight_bits=8),
        Precision(name="8da4w", kind="dynamic", bits=(8, 4), cost=1.3, weight_bits=4),
        Precision(name="fp32", kind="float", cost=3, least_sqnr_db=60),
    ),
    ladder=("int8", "int8-dynamic", "fp32"),
    transformer_ladder=("8da8w", "fp32"),
    smallest="8da4w",
    byte_cost=4,
    passes=(
        Pass("passes.positions", ALWAYS, passes.POSITIONS),
        Pass(f"{_OWN}.masks", STATIC, passes.MASKS),
        Pass(f"{_OWN}.integers", STATIC, passes.INTEGERS),
        Pass(f"{_OWN}.scales", QUANTIZED, passes.SCALES),
        Pass(f"{_OWN}.padding", STATIC, passes.PADDING),
        Pass(f"{_OWN}.shared_layers", QUANTIZED, passes.SHARED),
        Pass(f"{_OWN}.rewrites", STATIC, passes.REWRITES),
        Pass(f"{_OWN}.rounding", QUANTIZED, options=(_GROUP_SIZE, _EMBEDDINGS)),
        Pass("passes.parts", STATIC, passes.PARTS),
        Pass("passes.ranges", STATIC),
        Pass(f"{_OWN}.sensitivity", QUANTIZED, options=(_GROUP_SIZE, passes.KEEP_AT_8_BITS)),
        passes.EQUALIZATION,
        passes.CLIPPING,
        Pass("passes.saturation", STATIC, passes.SATURATION),
        Pass("passes.biases", STATIC, passes.BIASES),
        passes.BIAS_CORRECTION,
        passes.MIXING,
        Pass(f"{_OWN}.weight_names", ALWAYS, passes.SHARED),
        Pass("passes.divisions", ALWAYS, passes.INTEGERS),
    ),
    kv_cache="toolchain.worker.backends.xnnpack.kv_cache",
    takes_dynamic_shapes=True,
)
