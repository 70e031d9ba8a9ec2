"""What `ptebuild android` adds for a task: a class from a photo or a text to its answer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from toolchain.catalog.tasks import DETECTION, least_score_shown
from toolchain.devices.typed_inputs import Pictures, Texts, Unfit
from toolchain.output.interface import Interface, Method, Tensor
from toolchain.output.manifest import Manifest
from toolchain.progress import Progress
from toolchain.protocol.signatures import FORWARD

_CLASSES = {
    "image-classification": ("ImageClassifier", "labels"),
    "text-classification": ("TextClassifier", "labels"),
    "text-ranking": ("Ranker", "score"),
    "image-feature-extraction": ("ImageEmbedder", "embedding"),
    "feature-extraction": ("TextEmbedder", "embedding"),
    DETECTION: ("Detector", "boxes"),
}


@dataclass(frozen=True, kw_only=True)
class Boxes:
    layout: str
    rows: int
    classes: int
    scores: str | None
    is_transposed: bool
    has_objectness: bool
    are_fractions: bool
    nms_iou: float
    least_score: float

    @classmethod
    def of(cls, decoding: Mapping[str, Any], shape: list[int]) -> Self:
        is_transposed = decoding.get("values_axis") == 1
        return cls(
            layout=decoding["layout"],
            rows=int(shape[1 + is_transposed]),
            classes=int(decoding["classes"]),
            scores=decoding.get("scores"),
            is_transposed=is_transposed,
            has_objectness=bool(decoding.get("objectness")),
            are_fractions=decoding["box_unit"] == "fractions",
            nms_iou=float(decoding.get("nms_iou", 0)),
            least_score=least_score_shown(decoding["layout"]),
        )


@dataclass(frozen=True, kw_only=True)
class TypedKit:
    name: str
    gives: str
    outputs: list[int]  # the positions of those that it reads
    labels: list[str]
    pictures: Pictures | None
    texts: Texts | None
    boxes: Boxes | None

    @property
    def templates(self) -> dict[str, str]:
        """By the names of their files."""
        helpers = ["Pictures" if self.pictures else "Texts"]
        helpers += ["WordPieces"] if self.texts and self.texts.word_pieces else []
        helpers += ["Labels"] if self.gives in ("labels", "boxes") else []
        return {f"{self.name}.java": "Typed.java"} | {f"{it}.java": f"{it}.java" for it in helpers}

    @property
    def files(self) -> dict[str, Path | str]:
        own = self.texts and self.texts.word_pieces
        return {own.file: own.vocabulary} if own else {}


def typed_kit(
    folder: Path, manifest: Manifest, interface: Interface, progress: Progress
) -> TypedKit | None:
    task = interface["task"] or "image-classification" * _scores_a_photo(manifest)
    if task not in _CLASSES:
        return None
    name, gives = _CLASSES[task]
    try:
        kit = _kit(folder, interface, name, gives)
    except Unfit as why:
        progress.note(f"{name}.java is not written, since {why}.")
    except (ValueError, LookupError, TypeError, OSError):
        progress.note(
            f"{name}.java is not written, since `preprocessing` has other keys than ours."
        )
    else:
        if kit.texts and not kit.texts.word_pieces:
            progress.note(f"Give {name} a tokenizer that reads assets/tokenizer.json.")
        return kit
    return None


def _scores_a_photo(manifest: Manifest) -> bool:
    """The build measures regret only for what has the look of class scores."""
    compared = (it.evaluation["pte"] for it in manifest.artifacts if it.evaluation)
    firsts = (first for it in compared if it for first in [*it["outputs"].values()][:1])
    is_a_photo = (manifest.preprocessing or {}).get("kind") == "image"
    return is_a_photo and any("regret" in it for it in firsts)


def _kit(folder: Path, interface: Interface, name: str, gives: str) -> TypedKit:
    steps, decoding = interface["preprocessing"] or {}, interface["decoding"] or {}
    if steps.get("kind") not in ("image", "text"):
        raise Unfit("the recipe's own loader prepares the inputs")
    if decoding.get("layout") == "decode":
        raise Unfit("the recipe's own `decode` reads the outputs")
    taken = Pictures.of(steps) if steps["kind"] == "image" else Texts.of(steps, folder)
    outputs = _forward_of(interface, taken.inputs)["outputs"]
    names = [it["name"] for it in outputs]
    wanted = [decoding[it] for it in ("output", "logits_output", "boxes_output") if it in decoding]
    wanted = wanted or [it for it in names if not it.startswith("changed_input_")][:1]
    positions = [*map(names.index, wanted)]
    shapes = [_shape_of(outputs[it]) for it in positions]
    count = math.prod(shapes[0])
    if gives == "labels" and count == 1:
        gives = "score"
    if gives != "boxes" and count > (2 if gives == "score" else max(shapes[0])):
        raise Unfit(f"its output of {shapes[0]} is not one answer")
    return TypedKit(
        name=name,
        gives=gives,
        outputs=positions,
        labels=[*map(str, interface["labels"] or [])],
        pictures=taken if isinstance(taken, Pictures) else None,
        texts=taken if isinstance(taken, Texts) else None,
        boxes=Boxes.of(decoding, shapes[0]) if gives == "boxes" else None,
    )


def _forward_of(interface: Interface, inputs: list[tuple[str, list[int]]]) -> Method:
    each = [file["methods"].get(FORWARD) for file in interface["files"]]
    if not (method := each[0]) or not all(it and not it["state"] for it in each):
        raise Unfit("a file has no `forward`, or keeps state")
    if [(it["dtype"], it["shape"]) for it in method["inputs"]] != inputs:
        raise Unfit("`forward` takes other inputs than the loader's, or sizes that vary")
    return method


def _shape_of(output: Tensor) -> list[int]:
    if output["dtype"] != "float32" or output.get("varies") or not output["shape"]:
        raise Unfit(f"the output {output['name']!r} is not floats of a fixed shape")
    return output["shape"]
