"""The tasks of a Hub model: what each one loads, builds and takes as arguments."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from toolchain.recipe.fields import Section
from toolchain.recipe.methods import Method

# One tested layer serves every task.
PACKAGES = {"transformers": "5.27.1", "soundfile": "0.14.0"}


def packages_for(config: dict[str, Any]) -> list[str]:
    """What transformers needs besides, to load the repository that has this config.json."""
    return ["timm==1.0.32"] if "pretrained_cfg" in config else []


class _NoArgs(Section):
    pass


class _GenerationArgs(Section):
    context: Annotated[int, Field(ge=4, le=2**20)] = 512
    chunk: Annotated[int, Field(ge=2)] | None = None

    @model_validator(mode="after")
    def _leaves_room_for_an_answer(self) -> Self:
        if self.chunk and self.chunk >= self.context:
            raise ValueError("`chunk` has to be less than `context`")
        return self


class _SpeechArgs(Section):
    language: str | None = None
    context: Annotated[int, Field(ge=8)] = 224


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    loader: str
    args: type[Section] = _NoArgs
    methods: tuple[str, ...] = ()  # with any, it has a driver and a KV cache
    has_a_demonstration: bool = False
    other_names: tuple[str, ...] = ()  # that the Hub gives such a model
    heads: str | None = None  # a pattern for the `architectures` that do it; None takes any
    needs: str = ""  # the same in words
    scores_classes: bool = False

    @property
    def module(self) -> str:
        return f"toolchain.worker.tasks.{self.name.replace('-', '_')}"

    def filled_in(self, args: dict[str, Any]) -> dict[str, Any]:
        """With the defaults."""
        checked = self.args.model_validate(args).model_dump()
        if "chunk" in checked:
            checked["chunk"] = checked["chunk"] or min(128, checked["context"] // 2)
        return checked

    def methods_for(self, args: dict[str, Any]) -> dict[str, Method]:
        chunk = self.filled_in(args).get("chunk")
        dynamic = {"tokens": {"1": [1, chunk]}} if chunk else {}
        return {name: Method(dynamic=dynamic) for name in self.methods}


# What the Hub calls a classifier whose samples are two texts.
NAMES_FOR_PAIRS = ("text-ranking", "zero-shot-classification")
TASKS = {
    task.name: task
    for task in (
        Task(
            name="text-classification",
            loader="text",
            other_names=("sentiment-analysis", *NAMES_FOR_PAIRS),
            heads=r"\w+ForSequenceClassification",
            needs="a head that scores a whole text",
            scores_classes=True,
        ),
        Task(name="feature-extraction", loader="text", other_names=("sentence-similarity",)),
        Task(
            name="image-classification",
            loader="image-folder",
            heads=r"\w+ForImageClassification\w*",
            needs="a head that scores a whole picture",
            scores_classes=True,
        ),
        Task(name="image-feature-extraction", loader="image-folder"),
        Task(
            name="text-generation",
            loader="text",
            args=_GenerationArgs,
            methods=("forward",),
            has_a_demonstration=True,
            heads=r"(?!Whisper)\w+(ForCausalLM|LMHead\w*|ForConditionalGeneration)",
            needs="a head that scores the next token",
        ),
        Task(
            name="automatic-speech-recognition",
            loader="audio-folder",
            args=_SpeechArgs,
            methods=("encode", "decode"),
            heads=r"WhisperForConditionalGeneration|WhisperModel",
            needs="a Whisper model",
        ),
    )
}
