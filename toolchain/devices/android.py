"""`ptebuild android`: an output's files, with all that an app needs in order to load them."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from toolchain.catalog.backends.description import release_of
from toolchain.catalog.backends.qnn import SDK, SOCS
from toolchain.devices.chat_kit import ChatKit, chat_kit
from toolchain.devices.choice import STEM, chosen, names_of
from toolchain.devices.tools import npu_libraries
from toolchain.devices.typed_kit import TypedKit, typed_kit
from toolchain.errors import UsageError
from toolchain.output.interface import INTERFACE_FILE, Interface, interface_of
from toolchain.output.manifest import Artifact, Manifest
from toolchain.output.verify import verify_folder
from toolchain.progress import Progress
from toolchain.store.cache import read_entry

MODELS_FILE = "models.json"
_TEMPLATES = Path(__file__).with_name("templates")
# Those that are known to be published. Not every SDK has a runtime of its own number.
_QNN_RUNTIMES = ("2.33.0", "2.37.0", "2.44.0", "2.49.0", "2.50.0", "2.51.0")
_LATEST_KNOWN_AAR = "1.5.1"
_JAVA_PACKAGE = r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*"
_JAVA_WORDS = (
    "_|abstract|assert|boolean|break|byte|case|catch|char|class|const|continue|default|do|double|"
    "else|enum|extends|false|final|finally|float|for|goto|if|implements|import|instanceof|int|"
    "interface|long|native|new|null|package|private|protected|public|return|short|static|strictfp|"
    "super|switch|synchronized|this|throw|throws|transient|true|try|void|volatile|while|^java"
)


def write_for_android(
    folder: Path, out: Path, progress: Progress, *, targets: Sequence[str], package: str
) -> list[str]:
    """Returns the names of the files that it wrote."""
    if not re.fullmatch(_JAVA_PACKAGE, package, re.ASCII):
        raise UsageError(f"--package: {package!r} is not a Java package, such as com.example.app.")
    if word := re.search(rf"\b({_JAVA_WORDS})\b", package):
        raise UsageError(f"--package: Java keeps the word {word[0]!r} for itself. Choose another.")
    if out.resolve().is_relative_to(folder.resolve()):
        raise UsageError(f"--out {out} lies inside the output; choose another folder.")
    manifest = verify_folder(folder)
    by_soc = _one_for_each_soc(chosen(manifest, targets), progress)
    interface = interface_of(manifest.model_copy(update={"artifacts": [*by_soc.values()]}))
    models = _models(manifest, by_soc, interface)
    chat = chat_kit(folder, interface, progress)
    typed = typed_kit(folder, manifest, interface, progress)
    for note in _notes(models, interface, needs_the_aar=not chat):
        progress.note(note)
    copied = [*(it.file for it in by_soc.values()), *interface["assets"]]
    files: dict[str, Path | str] = {name: folder / name for name in copied}
    files[INTERFACE_FILE] = json.dumps(interface, indent=2) + "\n"
    files |= _rendered(models, package, chat, typed)
    files |= kit.files if (kit := chat or typed) else {}
    models["written"] = [*files]
    files = {MODELS_FILE: json.dumps(models, indent=2) + "\n"} | files
    _write(out, files)
    return [*files]


def _one_for_each_soc(artifacts: list[Artifact], progress: Progress) -> dict[str | None, Artifact]:
    by_soc: dict[str | None, Artifact] = {}
    for artifact in artifacts:
        if artifact.soc and artifact.soc not in SOCS:
            raise UsageError(f"This ptebuild does not know the SoC {artifact.soc}; upgrade it.")
        if (first := by_soc.setdefault(artifact.soc, artifact)) is not artifact:
            progress.note(
                f"{first.label} and {artifact.label} are for the same phones, so only the first is "
                "written. Choose others with --target."
            )
    return by_soc


def _models(
    manifest: Manifest, by_soc: Mapping[str | None, Artifact], interface: Interface
) -> dict[str, Any]:
    socs = [soc for soc in by_soc if soc]
    least = next(
        filter(None, (it["runtime"]["sdks"].get(SDK.name) for it in interface["files"])), ""
    )
    published = (it for it in _QNN_RUNTIMES if release_of(it) >= release_of(least))
    runtime = manifest.app.get("qnn_runtime") or next(published, least)
    return {
        "format": 1,
        "name": manifest.name,
        "socs": {name: by_soc[soc].file for soc in socs for name in names_of(soc)},
        "fallback": by_soc[None].file if None in by_soc else None,
        "executorch": _plain_version(str(manifest.toolchain.get("executorch"))),
        "qnn_runtime": _plain_version(runtime) if socs else None,
        "npu_libraries": sorted({name for soc in socs for name in npu_libraries(soc)}),
    }


def _plain_version(version: str) -> str:
    return ".".join(map(str, release_of(version)))


def _notes(models: Mapping[str, Any], interface: Interface, needs_the_aar: bool) -> Iterator[str]:
    if needs_the_aar and release_of(models["executorch"]) > release_of(_LATEST_KNOWN_AAR):
        yield (
            f"The files need ExecuTorch {models['executorch']}, and the latest AAR that ptebuild "
            f"knows of is {_LATEST_KNOWN_AAR}. If Gradle finds none, build it with "
            "scripts/build_android_library.sh in ExecuTorch's source."
        )
    if (runtime := models["qnn_runtime"]) and runtime not in _QNN_RUNTIMES:
        yield f"Check that qnn-runtime {runtime} is published. If not, take the next later one."
    if not models["fallback"]:
        yield "There is no CPU file, so other phones get no model. Add an xnnpack target for them."
    if any(it["methods_share_state"] for it in interface["files"]):
        yield (
            "Warning: the methods share state, which ExecuTorch's Java Module would keep apart. "
            "Load the file from C++, with `share_memory_arenas`."
        )


def _rendered(
    models: Mapping[str, Any], package: str, chat: ChatKit | None, typed: TypedKit | None
) -> dict[str, str]:
    import jinja2  # slow to import, and most commands render nothing

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["java"] = json.dumps  # Java reads JSON's escapes alike
    unused = {name for soc in SOCS for name in npu_libraries(soc)} - {*models["npu_libraries"]}
    names = ["ModelPicker.java", "ptebuild.gradle.kts"]
    if models["socs"]:
        names.append("AndroidManifest.xml")
    if chat:
        names.append("Chat.java")
    values = {**models, "package": package, "stem": STEM, "unused_libraries": sorted(unused)}
    values |= {"chat": chat, "typed": typed}
    templates = {it: it for it in names} | (typed.templates if typed else {})
    return {
        name: environment.get_template(f"{it}.jinja").render(values)
        for name, it in templates.items()
    }


def _write(out: Path, files: Mapping[str, Path | str]) -> None:
    """The folder may be a part of the user's app, so only our own earlier files are replaced."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file; choose a folder for --out.")
    listed = read_entry(out / MODELS_FILE).get("written")
    ours = {MODELS_FILE, *map(str, listed)} if isinstance(listed, list) else set()
    if foreign := [name for name in files if (out / name).exists() and name not in ours]:
        raise UsageError(
            f"{out / foreign[0]} is not from an earlier `ptebuild android`, and would be replaced. "
            "Choose another --out."
        )
    for name in ours - files.keys():
        if (out / name).is_file() and (out / name).resolve().is_relative_to(out.resolve()):
            (out / name).unlink()
    for name, content in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, out / name)
        else:
            (out / name).write_bytes(content.encode())
