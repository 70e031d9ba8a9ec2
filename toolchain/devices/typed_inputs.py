"""The steps of `preprocessing`, as plain numbers and texts for the Java that repeats them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from toolchain.output.manifest import ASSETS_FOLDER

_SLOTS = {"first": -1, "second": -2}


class Unfit(Exception):
    """Why a class would not give what the build has judged."""


@dataclass(frozen=True, kw_only=True)
class Pictures:
    size: list[int]
    shorter_side: int | None
    stretched_to: list[int]
    is_letterbox: bool
    pad_value: int
    crop_rounds_down: bool
    is_bicubic: bool
    takes_bytes: bool
    mean: list[float]
    std: list[float]

    @classmethod
    def of(cls, steps: Mapping[str, Any]) -> Self:
        if "resize" not in steps or steps["interpolation"] not in ("bilinear", "bicubic"):
            raise Unfit("the output does not spell out how a photo is prepared")
        resize, takes_bytes = steps["resize"], bool(steps.get("normalized_by_the_file"))
        return cls(
            size=[*map(int, steps["size"])],
            shorter_side=resize if isinstance(resize, int) else None,
            stretched_to=[*map(int, resize if isinstance(resize, list) else steps["size"])],
            is_letterbox=steps.get("fit") == "letterbox",
            pad_value=int(steps.get("pad_value", 0)),
            crop_rounds_down=steps.get("crop_rounding") == "down",
            is_bicubic=steps["interpolation"] == "bicubic",
            takes_bytes=takes_bytes,
            mean=[] if takes_bytes else [*map(float, steps["mean"])],
            std=[] if takes_bytes else [*map(float, steps["std"])],
        )

    @property
    def inputs(self) -> list[tuple[str, list[int]]]:
        if self.takes_bytes:
            return [("uint8", [1, *self.size, 3])]
        return [("float32", [1, 3, *self.size])]


@dataclass(frozen=True, kw_only=True)
class WordPieces:
    file = f"{ASSETS_FOLDER}/word-pieces.txt"
    vocabulary: str
    pieces: int
    unknown_id: int
    longest_word: int
    prefix: str
    lowers_case: bool
    strips_accents: bool
    splits_chinese: bool
    whole_tokens: list[tuple[str, int, bool]]

    @classmethod
    def of(cls, stated: Mapping[str, Any], folder: Path) -> Self:
        tokenizer = json.loads((folder / ASSETS_FOLDER / "tokenizer.json").read_bytes())
        spelled = {int(at): str(it) for it, at in tokenizer["model"]["vocab"].items()}
        # No word holds white space, so such a piece only has to keep its line.
        lines = [spelled.get(at, "") for at in range(max(spelled) + 1)]
        return cls(
            vocabulary="".join(it.replace("\n", " ").replace("\r", " ") + "\n" for it in lines),
            pieces=len(lines),
            unknown_id=int(stated["unknown_id"]),
            longest_word=int(stated["longest_word"]),
            prefix=str(stated["prefix"]),
            lowers_case=bool(stated["lower_case"]),
            strips_accents=bool(stated["strip_accents"]),
            splits_chinese=bool(stated["split_chinese"]),
            whole_tokens=[(str(a), int(b), bool(c)) for a, b, c in stated["whole_tokens"]],
        )


@dataclass(frozen=True, kw_only=True)
class Texts:
    tokens: int
    room: int
    template: list[tuple[int, int]]
    prompt: str
    lowers_case: bool
    takes_pairs: bool
    takes_types: bool
    cuts_left: bool
    pads_left: bool
    padding_id: int
    padding_type_id: int
    word_pieces: WordPieces | None

    @classmethod
    def of(cls, steps: Mapping[str, Any], folder: Path) -> Self:
        if "template" not in steps:
            raise Unfit("the output does not spell out how a text is prepared")
        template = [(_SLOTS.get(it) or int(it), int(kind)) for it, kind in steps["template"]]
        own = steps.get("word_pieces")
        return cls(
            tokens=int(steps["tokens"]),
            room=int(steps.get("truncate_to", steps["tokens"]))
            - sum(it >= 0 for it, _ in template),
            template=template,
            prompt=str(steps.get("prompt", "")),
            lowers_case=bool(steps.get("lower_case")),
            takes_pairs=bool(steps.get("pairs")),
            takes_types="padding_type_id" in steps,
            cuts_left=steps.get("truncation_side") == "left",
            pads_left=steps["padding_side"] == "left",
            padding_id=int(steps["padding_id"]),
            padding_type_id=int(steps.get("padding_type_id", 0)),
            word_pieces=WordPieces.of(own, folder) if own else None,
        )

    @property
    def inputs(self) -> list[tuple[str, list[int]]]:
        return [("int64", [1, self.tokens])] * (2 + self.takes_types)
