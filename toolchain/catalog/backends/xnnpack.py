"""CPUs, through XNNPACK."""

from toolchain.catalog.backends.description import Backend, Precision

XNNPACK = Backend(
    name="xnnpack",
    worker="toolchain.worker.backends.xnnpack",
    precisions=(
        Precision(name="int8", kind="static", observer="histogram"),
        Precision(name="int8-dynamic", kind="dynamic"),
        Precision(name="8da8w", kind="dynamic", weight_bits=8),
        Precision(name="8da4w", kind="dynamic", weight_bits=4),
        Precision(name="fp32", kind="float", least_sqnr_db=60),
    ),
    ladder=("int8", "int8-dynamic", "fp32"),
    repairs={
        "integers": ("static", "dynamic", "float"),
        "masks": ("static",),
        "padding": ("static",),
        "parts": ("static",),
        "rewrites": ("static",),
        "scales": ("static", "dynamic"),
        "shared_layers": ("static", "dynamic", "float"),
    },
    takes_dynamic_shapes=True,
)
