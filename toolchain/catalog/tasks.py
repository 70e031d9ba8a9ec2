"""The tasks: what each one loads, how its answers are read and scored, and its Hub models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from toolchain.catalog.budgets import Reading
from toolchain.catalog.options import Option

Args = dict[str, Any]
_WORKER = "toolchain.worker.tasks"

# One tested layer serves every task.
PACKAGES = {"transformers": "5.27.1", "soundfile": "0.14.0"}


def packages_for(config: dict[str, Any]) -> list[str]:
    """What transformers needs besides, to load the repository that has this config.json."""
    return ["timm==1.0.32"] if "pretrained_cfg" in config else []


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    loader: str  # for a Hub model
    metrics: tuple[str, ...] = ()  # gates judge the first that the labels fit
    reading: Reading | None = "values"  # None leaves it to the look of the first output
    worker: str = "toolchain.worker.models.task:Task"  # the class that reads its model's answers
    # All else is about its Hub models, which the module of the task's name builds.
    args: tuple[Option, ...] = ()
    completed: Callable[[Args], Args] = dict  # raises ValueError for arguments that clash
    methods: tuple[str, ...] = ()  # with any, it has a driver and a KV cache
    dynamic: Callable[[Args], Args] = lambda args: {}  # the bounds of each method's axes
    has_a_demonstration: bool = False
    other_names: tuple[str, ...] = ()  # that the Hub gives such a model
    heads: str | None = None  # a pattern for the `architectures` that do it; None takes any
    needs: str = ""  # the same in words

    @property
    def scores_classes(self) -> bool | None:
        return None if self.reading is None else self.reading == "classes"

    @property
    def module(self) -> str:
        return f"{_WORKER}.{self.name.replace('-', '_')}"


def _with_a_chunk(args: Args) -> Args:
    if args["chunk"] and args["chunk"] >= args["context"]:
        raise ValueError("`chunk` has to be less than `context`")
    return args | {"chunk": args["chunk"] or min(128, args["context"] // 2)}


UNSTATED = Task(name="", loader="", metrics=("miou", "top1", "top5"), reading=None)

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
            metrics=("top1", "top5"),
            reading="classes",
        ),
        Task(
            name="feature-extraction",
            loader="text",
            reading="embedding",
            other_names=("sentence-similarity",),
        ),
        Task(
            name="image-classification",
            loader="image-folder",
            heads=r"\w+ForImageClassification\w*",
            needs="a head that scores a whole picture",
            metrics=("top1", "top5"),
            reading="classes",
        ),
        Task(name="image-feature-extraction", loader="image-folder", reading="embedding"),
        Task(
            name="text-generation",
            loader="text",
            metrics=("next_token", "perplexity"),
            reading="tokens",
            worker=f"{_WORKER}.text_generation:Generation",
            args=(
                Option("context", int, 512, "The tokens that it holds.", {"ge": 4, "le": 2**20}),
                Option("chunk", int, None, "The most tokens in one call.", {"ge": 2}),
            ),
            completed=_with_a_chunk,
            methods=("forward",),
            dynamic=lambda args: {"tokens": {"1": [1, args["chunk"]]}},
            has_a_demonstration=True,
            heads=r"(?!Whisper)\w+(ForCausalLM|LMHead\w*|ForConditionalGeneration)",
            needs="a head that scores the next token",
        ),
        Task(
            name="automatic-speech-recognition",
            loader="audio-folder",
            metrics=("word_accuracy", "wer", "words_as_float", "wer_against_float"),
            reading="tokens",
            worker=f"{_WORKER}.automatic_speech_recognition:Transcription",
            args=(
                Option("language", str, None, "The language that is spoken."),
                Option("context", int, 224, "The most tokens that it writes.", {"ge": 8}),
            ),
            methods=("encode", "decode"),
            heads=r"WhisperForConditionalGeneration|WhisperModel",
            needs="a Whisper model",
        ),
    )
}
