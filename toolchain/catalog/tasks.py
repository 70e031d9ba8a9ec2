"""The tasks: what each one loads, how its answers are read and scored, and its Hub models."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from toolchain.catalog.backends.description import Backend
from toolchain.catalog.budgets import Reading
from toolchain.catalog.options import Option

Args = dict[str, Any]
InputsOfMethods = dict[str, tuple[str, ...]]
_WORKER = "toolchain.worker.tasks"

# One tested layer serves every task that has a tokenizer or a processor.
PACKAGES = ("transformers==5.27.1", "soundfile==0.14.0")
_TIMM = "timm==1.0.32"
_STEP = ("tokens", "position")
_RATE = 16_000  # of the models that hear a waveform


def packages_for(config: dict[str, Any]) -> list[str]:
    """What transformers needs besides, to load the repository that has this config.json."""
    return [_TIMM] if "pretrained_cfg" in config else []


def least_score_shown(layout: str | None) -> float:
    """Of a detection, as each kind's own tools have it."""
    return 0.25 if layout == "yolo" else 0.5


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    loader: str  # for a Hub model
    metrics: tuple[str, ...] = ()  # gates judge the first that the labels fit
    reading: Reading | None = "values"  # None leaves it to the look of the first output
    worker: str = "toolchain.worker.models.task:Task"  # the class that reads its model's answers
    layouts: tuple[str, ...] = ()  # that a recipe may state
    packages: tuple[str, ...] = ()
    other_names: tuple[str, ...] = ()  # that the Hub gives such a model
    # All else is about its Hub models.
    builder: str = ""  # the module that builds them, if not the one of the task's name
    hub_packages: tuple[str, ...] = ()
    args: tuple[Option, ...] = ()
    completed: Callable[[Args], Args] = dict  # raises ValueError for arguments that clash
    methods: InputsOfMethods = field(
        default_factory=dict
    )  # with any, it has a driver and a KV cache
    # As its driver calls them where the app holds the cache. Without any, it needs another backend.
    methods_for_an_app_cache: InputsOfMethods = field(default_factory=dict)
    drivers: str = ""  # their module, if not the one that builds the models
    dynamic: Callable[[Args], Args] = lambda args: {}  # the bounds of each method's axes
    has_a_demonstration: bool = False
    heads: str | None = None  # a pattern for the `architectures` that do it; None takes any
    needs: str = ""  # the same in words

    @property
    def scores_classes(self) -> bool | None:
        return None if self.reading is None else self.reading == "classes"

    @property
    def gives_text(self) -> bool:
        """So each sample is slow to run, and holds many answers."""
        return self.reading in ("tokens", "frames")

    @property
    def module(self) -> str:
        return f"{_WORKER}.{self.builder or self.name.replace('-', '_')}"

    @property
    def module_of_the_drivers(self) -> str:
        return f"{_WORKER}.{self.drivers}" if self.drivers else self.module

    def methods_on(self, backend: Backend) -> InputsOfMethods:
        if not backend.kv_cache:
            return {}
        return self.methods_for_an_app_cache if backend.app_holds_the_cache else self.methods


def _with_a_chunk(args: Args) -> Args:
    if args["chunk"] and args["chunk"] >= args["context"]:
        raise ValueError("`chunk` has to be less than `context`")
    return args


def _lengths(args: Args) -> list[int]:
    longest = args["seconds"] * _RATE
    return [longest if args["padded"] else _RATE // 10, longest]


UNSTATED = Task(name="", loader="", metrics=("miou", "top1", "top5"), reading=None)

SPEECH, DETECTION = "automatic-speech-recognition", "object-detection"
NAME_FOR_PAIRS = "zero-shot-classification"  # the Hub's, for a classifier of two texts
TASKS = {
    task.name: task
    for task in (
        Task(
            name="text-classification",
            loader="text",
            other_names=("sentiment-analysis", NAME_FOR_PAIRS),
            heads=r"\w+ForSequenceClassification",
            needs="a head that scores a whole text",
            metrics=("top1", "top5", "rank_correlation"),
            reading="classes",
        ),
        Task(
            name="text-ranking",
            loader="text",
            builder="text_classification",
            heads=r"\w+ForSequenceClassification",
            needs="a head that scores a pair of texts",
            metrics=("rank_correlation",),
            worker=f"{_WORKER}.scoring:Ranking",
        ),
        Task(
            name="token-classification",
            loader="text",
            other_names=("ner",),
            heads=r"\w+ForTokenClassification",
            needs="a head that tags each token",
            metrics=("entity_f1", "entities_as_float"),
            reading="classes",
            worker=f"{_WORKER}.scoring:Tagging",
        ),
        Task(
            name="question-answering",
            loader="text",
            heads=r"\w+ForQuestionAnswering\w*",
            needs="a head that finds an answer in a text",
            metrics=("answer_f1", "exact_match", "answers_as_float"),
            reading="classes",
            worker=f"{_WORKER}.scoring:Answering",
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
            name="image-segmentation",
            loader="image-folder",
            other_names=("semantic-segmentation",),
            heads=r"\w+ForSemanticSegmentation",
            needs="a head that scores each pixel",
            metrics=("miou",),
            reading="classes",
            worker=f"{_WORKER}.scoring:Segmenting",
        ),
        Task(
            name=DETECTION,
            loader="detection",
            layouts=("yolo", "detr"),
            packages=("pycocotools==2.0.11",),
            hub_packages=(_TIMM,),  # for the backbones
            heads=r"\w+ForObjectDetection",
            needs="a head that gives boxes",
            metrics=("map", "map50"),
            reading="detections",
            worker=f"{_WORKER}.detecting:Detecting",
        ),
        Task(
            name="text-generation",
            loader="text",
            metrics=("next_token", "perplexity"),
            reading="tokens",
            worker=f"{_WORKER}.text_generation:Generation",
            args=(
                Option("context", int, 512, "The tokens that it holds.", {"ge": 4, "le": 2**20}),
                Option("chunk", int, None, "The most tokens that one call scores.", {"ge": 2}),
            ),
            completed=_with_a_chunk,
            methods={"forward": _STEP},
            methods_for_an_app_cache={"prefill_forward": _STEP, "kv_forward": _STEP},
            drivers="text_drivers",
            dynamic=lambda args: {"tokens": {"1": [1, args["context"]]}},
            has_a_demonstration=True,
            heads=r"(?!Whisper|U?M?T5)\w+(ForCausalLM|LMHead\w*|ForConditionalGeneration)",
            needs="a head that scores the next token",
        ),
        Task(
            name="text2text-generation",
            loader="text",
            other_names=("translation", "summarization"),
            metrics=("chrf", "chrf_against_float"),
            reading="tokens",
            worker=f"{_WORKER}.text2text_generation:Rewriting",
            args=(
                Option(
                    "context", int, 128, "The most tokens that it writes.", {"ge": 4, "le": 4096}
                ),
            ),
            methods={
                "encode": ("input_ids", "attention_mask"),
                "decode": ("token", "position", "keys", "values", "mask"),
            },
            heads=r"(M|UM)?T5(ForConditionalGeneration|WithLMHeadModel)",
            needs="a model of the T5 family",
        ),
        Task(
            name=SPEECH,
            loader="audio-folder",
            layouts=("whisper", "ctc"),
            metrics=("word_accuracy", "wer", "words_as_float", "wer_against_float"),
            reading="tokens",
            worker=f"{_WORKER}.automatic_speech_recognition:Transcription",
            args=(
                Option("language", str, None, "The language that is spoken."),
                Option("context", int, 224, "The most tokens that it writes.", {"ge": 8}),
            ),
            methods={
                "encode": ("input_features",),
                "decode": ("token", "position", "keys", "values"),
            },
            methods_for_an_app_cache={"encode": ("input_features",), "decode": _STEP},
            heads=r"WhisperForConditionalGeneration|WhisperModel|\w+ForCTC",
            needs="a Whisper model or a CTC head",
        ),
    )
}
CTC = replace(
    TASKS[SPEECH],
    reading="frames",
    worker=f"{_WORKER}.scoring:Hearing",
    builder="ctc",
    args=(
        Option("seconds", int, 15, "The longest clip that it takes.", {"ge": 1, "le": 120}),
        Option("padded", bool, False, "It takes only that length, as an NPU needs."),
    ),
    methods={},
    methods_for_an_app_cache={},
    dynamic=lambda args: {"input_values": {"1": _lengths(args)}},
    heads=r"\w+ForCTC",
    needs="a CTC head",
)


def task_named(name: str, layout: str | None = None) -> Task:
    return CTC if layout == "ctc" else TASKS.get(name, UNSTATED)


def usual_name(name: str) -> str:
    return next((it.name for it in TASKS.values() if name in it.other_names), name)
