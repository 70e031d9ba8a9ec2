"""What `ptebuild android` adds for a language model: the facts for Chat.java, and its sources."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolchain.devices.typed_inputs import Unfit
from toolchain.output.interface import Interface
from toolchain.output.manifest import ASSETS_FOLDER
from toolchain.progress import Progress
from toolchain.recipe.shipped import RECIPES

_SOURCES = RECIPES.with_name("runner")
_JAVA = "LanguageModel.java"
_NATIVE = (
    *("build-android.sh", "CMakeLists.txt", "decoder.h", "language_model_jni.cpp", "loading.h"),
    "runner.cpp",
)
_TOKENIZER = f"{ASSETS_FOLDER}/tokenizer.json"
_WITHOUT_NFC = f"{ASSETS_FOLDER}/tokenizer-for-chat.json"
# With these, ExecuTorch's tokenizer has given the same tokens as Hugging Face's.
_KNOWN_STEPS = {
    "model": ("BPE",),
    "normalizer": ("NFC", "Prepend", "Replace"),
    "pre_tokenizer": ("ByteLevel", "Digits", "Split"),
    "decoder": ("ByteFallback", "ByteLevel", "Fuse", "Replace", "Strip"),
}


@dataclass(frozen=True, kw_only=True)
class ChatKit:
    pieces: Mapping[str, Any] | None  # of the chat template
    stop_ids: list[int]
    before_plain_text: list[int]
    special_tokens: list[str]
    landmarks: dict[int, str]  # some tokens, by which another tokenizer is noticed
    is_byte_level: bool
    composes: bool  # Java brings a text into NFC
    tokenizer_file: str
    files: dict[str, Path | str]


def chat_kit(folder: Path, interface: Interface, progress: Progress) -> ChatKit | None:
    if interface["task"] != "text-generation":
        return None
    try:
        kit = _kit(folder, interface)
    except Unfit as why:
        progress.note(f"Chat.java is not written, since {why}.")
    except (ValueError, LookupError, TypeError, AttributeError):
        progress.note("Chat.java is not written, since the output's tokenizer cannot be read.")
    else:
        if not kit.pieces:
            progress.note("The model has no chat template, so Chat.java only goes on from a text.")
        return kit
    return None


def _kit(folder: Path, interface: Interface) -> ChatKit:
    if not (decoding := interface["decoding"]) or "stop_ids" not in decoding:
        raise Unfit("an earlier ptebuild has made this output. Build it again")
    if _TOKENIZER not in interface["assets"]:
        raise Unfit("the model has no tokenizer.json")
    tokenizer = json.loads((folder / _TOKENIZER).read_bytes())
    _require_known_steps(tokenizer)
    files: dict[str, Path | str] = {f"native/{name}": _SOURCES / name for name in _NATIVE}
    files[f"ptebuild/{_JAVA}"] = _SOURCES / _JAVA
    normalizers = [*_steps(tokenizer["normalizer"])]
    # ExecuTorch's NFC strips accents.
    if composes := normalizers == [{"type": "NFC"}]:
        files[_WITHOUT_NFC] = json.dumps(tokenizer | {"normalizer": None}, separators=(",", ":"))
    elif {"type": "NFC"} in normalizers:
        raise Unfit("ExecuTorch's tokenizer would strip the accents from this model's texts")
    stop_ids, added = sorted(map(int, decoding["stop_ids"])), tokenizer["added_tokens"]
    spelled = {int(number): str(it) for it, number in tokenizer["model"]["vocab"].items()}
    last = max(spelled)
    spelled |= {int(it["id"]): str(it["content"]) for it in added}
    special = (str(it["content"]) for it in added if it["special"] or it["id"] in stop_ids)
    return ChatKit(
        pieces=decoding["chat"] and _texts_of(decoding["chat"]),
        stop_ids=stop_ids,
        before_plain_text=[int(decoding["bos_id"]) for _ in range(decoding["num_bos"])],
        special_tokens=[it for it in special if it[1:]],
        landmarks={it: spelled[it] for it in (*stop_ids, last) if it in spelled},
        is_byte_level=any(it["type"] == "ByteLevel" for it in _steps(tokenizer["decoder"])),
        composes=composes,
        tokenizer_file=_WITHOUT_NFC if composes else _TOKENIZER,
        files=files,
    )


def _texts_of(chat: Mapping[str, Any]) -> dict[str, Any]:
    """Only strings may reach the Java source, whatever the manifest holds."""
    texts = {name: str(chat[name]) for name in ("start", "after_question", "after_answer")}
    return texts | {"around_system": [*map(str, chat["around_system"] or ())]}


def _require_known_steps(tokenizer: Mapping[str, Any]) -> None:
    for part, known in _KNOWN_STEPS.items():
        for step in _steps(tokenizer[part]):
            # Older files do not state their model's type.
            if (kind := step.get("type", "BPE" if "merges" in step else "")) not in known:
                raise Unfit(f"ExecuTorch's tokenizer is not known to follow the {part} {kind!r}")
    if any(it.get("lstrip") or it.get("rstrip") for it in tokenizer["added_tokens"]):
        raise Unfit("ExecuTorch's tokenizer keeps the spaces that this model's tokens strip")


def _steps(part: Mapping[str, Any] | None) -> Iterator[Mapping[str, Any]]:
    if part and part.get("type") == "Sequence":
        (inner,) = (it for it in part.values() if isinstance(it, list))
        for step in inner:
            yield from _steps(step)
    elif part:
        yield part
