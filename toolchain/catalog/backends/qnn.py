"""Qualcomm's NPU: its SoCs, its precisions and the releases of its SDK."""

from typing import NamedTuple

from toolchain.catalog import passes
from toolchain.catalog.backends.description import Backend, Device, Precision, Sdk
from toolchain.catalog.options import Option
from toolchain.catalog.passes import ALWAYS, STATIC, Pass, switch


class Soc(NamedTuple):
    model: int  # the number that a .pte stores
    htp: int
    fp16: bool  # whether QNN 2.51's compiler takes it


SOCS = {
    "QCM6490": Soc(93, 68, False),
    "QCS9100": Soc(77, 73, True),
    "SA8255": Soc(52, 73, True),
    "SA8295": Soc(39, 68, True),
    "SA8540": Soc(62, 68, True),
    "SA8797": Soc(72, 81, True),
    "SAR2230P": Soc(95, 81, False),
    "SC8380XP": Soc(60, 73, True),
    "SC8480XP": Soc(88, 81, True),
    "SM7675": Soc(70, 73, False),
    "SM8350": Soc(30, 68, True),
    "SM8450": Soc(36, 69, True),
    "SM8475": Soc(42, 69, True),
    "SM8550": Soc(43, 73, True),
    "SM8635": Soc(68, 73, False),
    "SM8650": Soc(57, 75, True),
    "SM8750": Soc(69, 79, True),
    "SM8845": Soc(97, 81, True),
    "SM8850": Soc(87, 81, True),
    "SSG2115P": Soc(46, 73, False),
    "SSG2125P": Soc(58, 73, False),
    "SW6100": Soc(96, 81, False),
    "SXR1230P": Soc(45, 73, False),
    "SXR2230P": Soc(53, 69, True),
    "SXR2330P": Soc(75, 79, True),
}
_UNKNOWN_TO_1_4 = ("SA8540", "SC8380XP", "SC8480XP", "SM7675", "SM8635")
# Other names under which a device reports one of those.
ALIASES = {"QCS6490": "QCM6490", "QCS9075": "QCS9100", "SA8650P": "SA8255", "SA8775P": "SA8255"}

# In the order of ExecuTorch's numbers. With the first, the file asks nothing of the clocks.
PERFORMANCE_MODES = (
    "system", "sustained-high-performance", "burst", "high-performance", "power-saver",
    "low-power-saver", "high-power-saver", "low-balanced", "balanced",
)  # fmt: skip


def _device(name: str, soc: Soc) -> Device:
    lacks = {}
    if not soc.fp16:
        lacks["fp16"] = f"{name} has no fp16 on its NPU"
    if soc.htp < 73:
        lacks["16a16w"] = f"16a16w needs HTP V73 or later, and {name} has V{soc.htp}"
    # The compiler takes fp16 for SM8350, but Qualcomm's own table of chipsets gives it none.
    doubtful = ("fp16",) if name == "SM8350" else ()
    unknown_to = ("1.4.0",) if name in _UNKNOWN_TO_1_4 else ()
    return Device(name=name, lacks=lacks, doubtful=doubtful, unknown_to=unknown_to)


def _wheel(version: str, size: int, sha256: str) -> dict[str, object]:
    return {"pypi": f"onnxruntime-qnn=={version}", "size": size, "sha256": sha256}


def _sdk_zip(version: str) -> dict[str, object]:
    return {
        "url": "https://softwarecenter.qualcomm.com/api/download/software/sdks/"
        f"Qualcomm_AI_Runtime_Community/All/{version}/v{version}.zip"
    }


# Qualcomm's onnxruntime-qnn wheels hold the SDK's HTP compiler and emulator at 1/30 of its size.
_RELEASES = {
    "2.37.0.250724": _sdk_zip("2.37.0.250724"),
    "2.47.0": _wheel(
        "2.3.0", 93166102, "5d3dec6c8065eebe80efb3775b8e5270c56a937c3e611642a8b4ef7f46bb5660"
    ),
    "2.48.40": _wheel(
        "2.4.0", 91370342, "9db7b8a8b251ba04e9dc7314dbc552a3f8872312326086ac998b9a5429261787"
    ),
    "2.49.40": _wheel(
        "2.5.0", 90007642, "953b0bebad3494e2af32cc8f648894bdae54369072d9f87614bbe5a416b0e929"
    ),
    "2.50.40": _wheel(
        "2.6.0", 97295376, "63710d0291135e47c8aa7edab7048b9acc105f072c603a8c9679e9d202822a73"
    ),
    "2.51.0": _wheel(
        "2.7.0", 100548566, "6feb735e2910127febd9c24c1be0f541bcaf688a90028b7efe55d12aca214c13"
    ),
    "2.51.0.260929": _sdk_zip("2.51.0.260929")
    | {
        "size": 2971497940,
        "sha256": "9b4ca798902f02a2543857f5de4d233830c044d19701b92fc66a12fdc292211f",
    },
}


def _why_unpaired(executorch: str, qnn: str) -> str | None:
    release = tuple(int(part) for part in qnn.split(".")[:2])
    if executorch.partition("+")[0] == "1.4.0" and release >= (2, 47):
        return (
            f"executorch 1.4.0 cannot compile with QNN {qnn} (2.47 and later fail with error "
            "14001); use QNN 2.37.0.250724, or executorch 1.6.0"
        )
    return None


SDK = Sdk(
    name="qnn",
    title="QNN",
    releases=_RELEASES,
    default_versions={"1.4.0": "2.37.0.250724", "1.6.0": "2.51.0"},
    why_unpaired=_why_unpaired,
    licence_notice="The QNN SDK is under Qualcomm's licence, which comes in the download and "
    "forbids passing the SDK on by itself. ptebuild keeps it out of images and outputs; keep it "
    "out of shared caches.",
    root_variable="QNN_SDK_ROOT",
    libraries="lib/x86_64-linux-clang",
    other_layouts=("onnxruntime_qnn",),
    compiler="libQnnHtp.so",
)

_OWN = "backends.qnn.passes"
_CASTS = switch("casts", "Keep casts from an integer or a bool to float right on QNN.")
_CONSTANTS = switch("constants", "Keep a uniform constant that is joined to a tensor right on QNN.")
_SHARE_WEIGHTS = Option(
    "share_weights", bool, False, "Store the methods' weights once. The host cannot run that file.",
    elsewhere="stores weights once anyway",
)  # fmt: skip
_PERFORMANCE_MODE = Option(
    "performance_mode", str, None, "The clocks that the file asks of the NPU, by default burst.",
    choices=PERFORMANCE_MODES, elsewhere="has no performance modes",
)  # fmt: skip

QNN = Backend(
    name="qnn",
    worker="toolchain.worker.backends.qnn",
    precisions=(
        Precision(name="8a8w", kind="static", bits=(8, 8)),
        Precision(name="16a8w", kind="static", bits=(16, 8), cost=2),
        Precision(name="16a4w", kind="static", bits=(16, 4), cost=2),
        Precision(name="16a16w", kind="static", bits=(16, 16), cost=4),
        # The compiler refuses a graph with fp16 layers between quantized ones.
        Precision(
            name="fp16",
            kind="float",
            bits=(16, 16),
            cost=3,
            is_mixable=False,
            greatest=65504,
            least_sqnr_db=20,
        ),
    ),
    ladder=("8a8w", "16a8w", "16a16w", "fp16"),
    transformer_ladder=("16a8w", "16a16w", "fp16"),
    smallest="16a4w",
    byte_cost=16,
    fallback=Precision(name="cpu", kind="float", cost=1000),
    partition_cost=3e8,  # half a call of MobileNetV2
    devices=tuple(_device(name, soc) for name, soc in SOCS.items()),
    example_device="SM8550",
    passes=(
        Pass("passes.positions", ALWAYS, passes.POSITIONS),
        Pass("passes.rotation", STATIC, passes.ROTATION),
        Pass(f"{_OWN}.masks", STATIC, passes.MASKS),
        Pass("passes.scales", ALWAYS, passes.SCALES),
        Pass(f"{_OWN}.rewrites", ALWAYS, passes.REWRITES),
        Pass(f"{_OWN}.integers", ALWAYS, passes.INTEGERS),
        Pass(f"{_OWN}.casts", ALWAYS, _CASTS),
        Pass(f"{_OWN}.padding", ALWAYS, passes.PADDING),
        Pass("passes.shared_layers", STATIC, passes.SHARED),
        Pass(f"{_OWN}.constants", STATIC, _CONSTANTS),
        Pass("passes.parts", STATIC, passes.PARTS),
        Pass(f"{_OWN}.concat_histograms", STATIC),
        Pass("passes.ranges", STATIC),
        Pass(f"{_OWN}.blocks", STATIC, options=(passes.KEEP_AT_8_BITS,)),
        passes.EQUALIZATION,
        passes.GATED_EQUALIZATION,
        passes.CLIPPING,
        Pass("passes.saturation", STATIC, passes.SATURATION),
        Pass(f"{_OWN}.hard_sigmoids", STATIC),
        Pass(f"{_OWN}.caches", STATIC),
        Pass(f"{_OWN}.faint_channels", STATIC),
        Pass("passes.biases", STATIC, passes.BIASES),
        Pass(f"{_OWN}.top_codes", STATIC),
        passes.BIAS_CORRECTION,
        passes.MIXING,
        Pass("passes.divisions", ALWAYS, passes.INTEGERS),
    ),
    options=(_SHARE_WEIGHTS, _PERFORMANCE_MODE),
    kv_cache="toolchain.worker.backends.qnn.kv_cache",
    app_holds_the_cache=True,
    bytes_per_weight=16,
    sdk=SDK,
    is_emulated=True,
    counts_traffic=True,
)
