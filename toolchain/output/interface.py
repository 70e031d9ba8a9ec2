"""interface.json: what an app has to know to call each file. All of it comes from the manifest."""

from typing import Any, NotRequired, TypedDict

from toolchain.catalog.backends import BACKENDS
from toolchain.catalog.backends.description import release_of
from toolchain.output.manifest import ASSETS_FOLDER, Artifact, Manifest
from toolchain.output.pte_facts import MethodFacts, ValueFacts, libraries_of
from toolchain.protocol.results import MethodRecord

INTERFACE_FILE = "interface.json"


class Tensor(TypedDict):
    name: str
    dtype: str
    shape: list[int] | None  # where it varies, the most
    dynamic: NotRequired[dict[str, list[int]]]  # of an input: the least and the most, by axis
    varies: NotRequired[bool]  # of an output


class Method(TypedDict):
    inputs: list[Tensor]
    outputs: list[Tensor]
    state: list[str]


class Runtime(TypedDict):
    executorch: str | None
    libraries: list[str]
    sdks: dict[str, str]  # the least version of each
    accelerator: str | None


class File(TypedDict):
    file: str
    sha256: str | None
    bytes: int | None
    target: str
    backend: str
    soc: str | None
    precision: str
    runtime: Runtime
    methods: dict[str, Method]
    constants: dict[str, Any]
    methods_share_state: bool


class Interface(TypedDict):
    format: int
    name: str
    task: str | None
    preprocessing: dict[str, Any] | None
    decoding: dict[str, Any] | None
    labels: list[str] | None
    assets: list[str]
    files: list[File]


def interface_of(manifest: Manifest) -> Interface:
    files = [file_of(it, manifest) for it in manifest.artifacts if it.status == "passed"]
    return Interface(
        format=1,
        name=manifest.name,
        task=manifest.task,
        preprocessing=manifest.preprocessing,
        decoding=manifest.decoding,
        labels=manifest.labels
        if manifest.decoding or _are_the_models(manifest.labels, files)
        else None,
        assets=[f"{ASSETS_FOLDER}/{name}" for name in manifest.assets],
        files=files,
    )


def _are_the_models(labels: list[str] | None, files: list[File]) -> bool:
    """Three class folders do not name the classes of a model that has a thousand."""
    outputs = (it for file in files for each in file["methods"].values() for it in each["outputs"])
    shapes = (it["shape"] or [] for it in outputs)
    return bool(labels and any(len(labels) in (*it[1:2], *it[-1:]) for it in shapes))


def least_sdks(artifact: Artifact, manifest: Manifest) -> dict[str, str]:
    """An SDK's runtime refuses what a later compiler made."""
    backend = BACKENDS.get(artifact.backend)
    if not (backend and backend.sdk and (version := manifest.toolchain.get(backend.sdk.name))):
        return {}
    return {backend.sdk.name: ".".join(map(str, release_of(version)))}


def file_of(artifact: Artifact, manifest: Manifest) -> File:
    in_file = artifact.pte["methods"] if artifact.pte else []
    records = {it["name"]: it for it in artifact.methods}
    if not records:  # 0.1.0 made `forward` alone, and named only its outputs
        records["forward"] = MethodRecord(
            name="forward", inputs=[], outputs=artifact.outputs, dynamic={}, state=[],
            has_layers=True,
        )  # fmt: skip
    methods = {
        it["name"]: _method(it, records[it["name"]]) for it in in_file if it["name"] in records
    }
    buffers = [name for it in methods.values() for name in it["state"]]
    compiled_for = (it["qnn"] for each in in_file for it in each["delegates"] if "qnn" in it)
    return File(
        file=artifact.file,
        sha256=artifact.sha256,
        bytes=artifact.bytes,
        target=artifact.target,
        backend=artifact.backend,
        soc=artifact.soc,
        precision=artifact.precision,
        runtime=Runtime(
            executorch=manifest.toolchain.get("executorch"),
            libraries=libraries_of(artifact.pte) if artifact.pte else [],
            sdks=least_sdks(artifact, manifest),
            accelerator=next((it["htp"] for it in compiled_for), None),
        ),
        methods=methods,
        constants={it["name"]: _constant(it) for it in in_file if it["name"] not in records},
        methods_share_state=len(buffers) > len(set(buffers)),
    )


def _method(facts: MethodFacts, record: MethodRecord) -> Method:
    names = dict(enumerate(record["inputs"]))
    inputs = [_tensor(names.get(n, f"input_{n}"), it) for n, it in enumerate(facts["inputs"])]
    for tensor in (it for it in inputs if it["name"] in record["dynamic"]):
        tensor["dynamic"] = record["dynamic"][tensor["name"]]
    # A file returns the inputs that it changed in place first.
    changed = range(len(facts["outputs"]) - len(record["outputs"]))
    named = zip(
        [*(f"changed_input_{n}" for n in changed), *record["outputs"]],
        facts["outputs"],
        strict=False,
    )
    outputs = []
    for name, value in named:
        outputs.append(_tensor(name, value))
        if value.get("dynamic"):
            outputs[-1]["varies"] = True
    return Method(inputs=inputs, outputs=outputs, state=record["state"])


def _tensor(name: str, value: ValueFacts) -> Tensor:
    return Tensor(name=name, dtype=value["dtype"], shape=value["shape"])


def _constant(facts: MethodFacts) -> Any:
    values = [it.get("value") for it in facts["outputs"]]
    return values[0] if len(values) == 1 else values
