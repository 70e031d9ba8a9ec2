"""The runner, and the libraries that go to a device with it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from toolchain.catalog.backends.description import release_of
from toolchain.catalog.backends.qnn import SDK, SOCS
from toolchain.errors import UsageError
from toolchain.output.manifest import Artifact
from toolchain.pipeline.inputs import Inputs
from toolchain.recipe.load import user_path
from toolchain.recipe.source import Source

RUNNER_FILE = "ptebuild_runner"
ANDROID, EMULATOR = "arm64-v8a", "x86_64"
_ABIS = {183: ANDROID, 62: EMULATOR}  # by the number in an ELF header
_BESIDE_THE_RUNNER = "libqnn_executorch_backend.so"
_FOR_EVERY_NPU = ("libQnnHtp.so", "libQnnSystem.so")
# In the SDK, in the qnn-runtime AAR, and in the wheels that hold the emulator.
_FOLDERS = {
    # The NPU's own folders hold a libQnnSystem.so too, which is not for the phone's CPU.
    ANDROID: re.compile(
        r"((lib/aarch64-android|jni/arm64-v8a)/[^/]+|lib/hexagon-v\d+/unsigned/[^/]+Skel\.so)$"
    ),
    EMULATOR: re.compile(rf"({SDK.libraries}|onnxruntime_qnn(\.libs)?)/[^/]+$"),
}
_HOW_TO_GET_A_RUNNER = (
    "The workflow `Android runner` in ptebuild's repository builds it, as runner/build-android.sh "
    "does with your NDK."
)


@dataclass(frozen=True)
class Runner:
    file: Path
    abi: str


def runner_at(path: Path | None) -> Runner:
    if not path:
        raise UsageError(f"Name the program that runs a file with --runner. {_HOW_TO_GET_A_RUNNER}")
    file = path / RUNNER_FILE if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"--runner: there is no file {file}. {_HOW_TO_GET_A_RUNNER}")
    with file.open("rb") as stream:
        header = stream.read(20)
    abi = header.startswith(b"\x7fELF") and _ABIS.get(int.from_bytes(header[18:], "little"))
    if not abi:
        raise UsageError(
            f"--runner: {file} is not a program for {ANDROID}. If it is a zip, unpack it and name "
            f"{RUNNER_FILE}."
        )
    return Runner(file, abi)


def npu_libraries(soc: str) -> list[str]:
    """The two that depend on a SoC's HTP version: one for its CPU, and one for its NPU."""
    return [f"libQnnHtpV{SOCS[soc].htp}{side}.so" for side in ("Stub", "Skel")]


def tools_for(
    artifacts: Sequence[Artifact], runner: Runner, qnn: str | None, inputs: Inputs
) -> dict[str, Path]:
    """By their names on the device."""
    tools = {RUNNER_FILE: runner.file}
    if (backend := runner.file.with_name(_BESIDE_THE_RUNNER)).is_file():
        tools[backend.name] = backend
    if not (socs := [it.soc for it in artifacts if it.soc in SOCS]):
        return tools
    own = [name for soc in socs for name in npu_libraries(soc)] if runner.abi == ANDROID else []
    folders = _FOLDERS[runner.abi]
    tree, origin = _qnn_tree(qnn, runner.abi, inputs)
    found = [it for it in tree.rglob("lib*.so*") if folders.search(it.as_posix())]
    for name in dict.fromkeys([*_FOR_EVERY_NPU, *own]):
        copies = {it.resolve() for it in found if it.name == name}
        if len(copies) != 1:
            raise UsageError(
                f"{origin} holds {len(copies)} copies of {name} for {runner.abi}, and has to hold "
                f"one. {_how_to_get_qnn(inputs)}"
            )
        tools[name] = copies.pop()
    # The emulator in a wheel has a C++ library of its own.
    return tools | {it.name: it for it in found if it.parent.suffix == ".libs"}


def _qnn_tree(given: str | None, abi: str, inputs: Inputs) -> tuple[Path, str]:
    """With the words that name it."""
    store = inputs.store
    stated = given or (abi == ANDROID and os.environ.get(SDK.root_variable))
    if not stated and abi == EMULATOR:
        return inputs.fetch(SDK.name).path, "The recipe's QNN"
    if not stated:
        if inputs.source(SDK.name).pypi:
            lack = "The recipe's QNN has the compiler, but no libraries for a phone."
            raise UsageError(f"{lack} {_how_to_get_qnn(inputs)}")
        found, origin = inputs.download(SDK.name), "The recipe's QNN"
    elif release := SDK.releases.get(stated):
        source, origin = Source.model_validate(release), f"QNN {stated}"
        if not source.sha256:
            raise UsageError(f"--qnn: {stated} has no pinned hash. Download it, and name the file.")
        found = store.remote(SDK.name, source, source.sha256, source.size)
    else:
        origin = f"--qnn {stated}" if given else f"{SDK.root_variable}, which is {stated},"
        if not (path := user_path(stated).resolve()).exists():
            raise UsageError(f"{origin} does not exist. {_how_to_get_qnn(inputs)}")
        if path.is_dir():
            return path, origin
        found = store.local(SDK.name, path, None)
    if found.path.is_dir():
        return found.path, origin

    def is_for_the_device(member: str) -> bool:
        return bool(_FOLDERS[abi].search(member))

    return store.unpacked(SDK.name, found, is_for_the_device, part=abi).path, origin


def _how_to_get_qnn(inputs: Inputs) -> str:
    least = str(inputs.lock.sources[SDK.name].version)
    pinned = [
        version
        for version, source in SDK.releases.items()
        if {"url", "sha256"} <= source.keys() and release_of(version) >= release_of(least)
    ]
    download = f", or write `--qnn {pinned[0]}` to download the SDK (3 GB)" if pinned else ""
    return (
        f"Point --qnn at the SDK's folder or zip, or at a qnn-runtime AAR, of version {least} or "
        f"later{download}."
    )
