"""The arguments of the built-in loaders, so that `check` can judge them without torch."""

from pathlib import PureWindowsPath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from toolchain.recipe.fields import Section, one_of, one_or_many

_NORMALIZATIONS: dict[str, Any] = {
    "imagenet": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    "none": {"mean": [0, 0, 0], "std": [1, 1, 1]},
}
HOW_TO_NORMALIZE = (
    "Add the line that fits its training to `data.args`:\n"
    "  normalize: imagenet\n"
    "  normalize: none  # pixels from 0 to 1\n"
    "  normalize: {mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}  # or your own numbers"
)


def _named_normalization(value: object) -> object:
    if value is None or isinstance(value, dict):
        return value
    return _NORMALIZATIONS[one_of("normalization", _NORMALIZATIONS)(str(value))]


def _inside_the_data(path: str) -> str:
    """What lies outside the source is not pinned, and the container does not see it."""
    parsed = PureWindowsPath(path)  # takes both kinds of slash
    if parsed.anchor or ".." in parsed.parts:
        raise ValueError(
            "this has to lie inside `data.source`; a label file from elsewhere goes in "
            "`data.files`, as {labels: {path: ...}}"
        )
    return path


_Inside = Annotated[str, AfterValidator(_inside_the_data)]
_Pixels = Annotated[str, AfterValidator(one_of("kind of pixels", ("float", "uint8")))]


class Normalization(Section):
    mean: tuple[float, float, float]
    std: Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=3, max_length=3)]


_Size = Annotated[
    tuple[PositiveInt, PositiveInt],
    BeforeValidator(lambda size: [size, size] if isinstance(size, int) else size),
]
_Normalize = Annotated[Normalization | None, BeforeValidator(_named_normalization)]


class _WithClasses(Section):
    classes: _Inside | None = None


class _Images(_WithClasses):
    size: _Size
    normalize: _Normalize = None


class ImageFolder(_Images):
    resize: PositiveInt | None = None
    interpolation: Annotated[
        str, AfterValidator(one_of("interpolation", ("bilinear", "bicubic")))
    ] = "bilinear"
    glob: _Inside | None = None
    labels: _Inside | None = None
    pixels: _Pixels = "float"


class VocSegmentation(_Images):
    split: str = "val"


class HubDetection(_WithClasses):
    size: _Size | None = None
    fit: Annotated[str, AfterValidator(one_of("fit", ("stretch", "letterbox")))] | None = None
    glob: _Inside | None = None
    labels: _Inside | None = None
    split: str | None = None
    pixels: _Pixels = "float"


class Detection(HubDetection):
    size: _Size
    normalize: _Normalize = None


class Tensors(Section):
    glob: _Inside | None = None
    inputs: list[str] | None = None
    label: str | None = None


LOADER_ARGS: dict[str, type[Section]] = {
    "image-folder": ImageFolder,
    "voc-segmentation": VocSegmentation,
    "detection": Detection,
    "tensors": Tensors,
}


def lacks_normalize(loader: str, args: dict[str, Any]) -> bool:
    """Of checked arguments, which have every key that their loader takes."""
    return loader in LOADER_ARGS and "normalize" in args and args["normalize"] is None


def _as_text(name: object) -> object:
    """pandas names columns 0, 1 and so on."""
    return str(name) if type(name) is int else name


_ROLES = (
    *("text", "text_pair", "label", "target", "messages"),
    *("tokens", "tags", "question", "context", "answer"),
)
_Role = Annotated[str, AfterValidator(one_of("column", _ROLES))]


class Text(_WithClasses):
    tokens: Annotated[int, Field(ge=2, le=2**20)] = 128
    glob: _Inside | None = None
    columns: dict[_Role, Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]] = {}
    ignore_columns: Annotated[list[str], *one_or_many({"type": "string"})] = []


class LabelledFiles(Section):
    glob: _Inside | None = None
    labels: _Inside | None = None


class HubImages(LabelledFiles, _WithClasses):
    pixels: _Pixels = "float"


# For a Hub model, whose repository says how its input is prepared.
HUB_LOADER_ARGS: dict[str, type[Section]] = {
    "text": Text,
    "audio-folder": LabelledFiles,
    "image-folder": HubImages,
    "detection": HubDetection,
}
TOKENIZER = "tokenizer"  # under `data.files`, it stands in for a repository
