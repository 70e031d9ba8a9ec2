"""Turns what a person gave into tensors, by the steps that interface.json lists."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from toolchain.catalog.tasks import TASKS
from toolchain.protocol.jobs import AnswerJob, Question
from toolchain.worker.core.calls import Inputs
from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data import LOADERS, arrays
from toolchain.worker.data.images import read_rgb
from toolchain.worker.data.listing import File
from toolchain.worker.data.placement import Placement, WholePhoto
from toolchain.worker.data.records import read_text
from toolchain.worker.data.samples import Samples
from toolchain.worker.data.transform import Transform
from toolchain.worker.process.context import Context

_OUR_LOADERS = {"voc-segmentation", *(it.loader for it in TASKS.values())}


@dataclass(frozen=True)
class Prepared:
    name: str
    inputs: Inputs
    is_cut: bool = False
    photo: Image.Image | None = None
    placement: Placement | None = None
    text: str = ""  # the last, if there are two
    offsets: list[tuple[int, int] | None] = field(default_factory=list)  # of its tokens


def are_ours_to_prepare(job: AnswerJob) -> bool:
    are_arrays = all(str(it["file"]).lower().endswith(arrays.SUFFIXES) for it in job["questions"])
    return not are_arrays and job["loader"]["code"]["reference"] in _OUR_LOADERS


def prepared(job: AnswerJob, context: Context) -> Iterator[Prepared]:
    questions, steps = job["questions"], job["preprocessing"] or {}
    assets = context.work / (job["about"]["tokenizer"] or "")
    if not are_ours_to_prepare(job):
        return (it for each in questions for it in _loaded(each, job, context))
    if steps["kind"] == "text":
        return _texts([text_of(it, context) for it in questions], job, assets)
    prepare = _photo if steps["kind"] == "image" else _clip
    return (prepare(_file_of(it, context), job, assets) for it in questions)


def _file_of(question: Question, context: Context) -> File:
    if not question["file"]:
        raise RecipeMismatch(f"there is no file {question['name']!r}. Check its path.")
    return File(question["name"], str(context.work / question["file"]))


def text_of(question: Question, context: Context) -> str:
    is_in_a_file = str(question["file"]).lower().endswith(".txt")
    text = read_text(_file_of(question, context), "UTF-8") if is_in_a_file else question["name"]
    if question["file"] and not is_in_a_file:
        raise RecipeMismatch(
            f"{question['name']}: this model reads text. Give one, or a .txt file."
        )
    if not text.strip():
        raise RecipeMismatch("a text is empty. Give one in quotes.")
    return text.strip()


def _loaded(question: Question, job: AnswerJob, context: Context) -> Iterator[Prepared]:
    """The recipe's own loader gets a folder that holds nothing else."""
    loader = job["loader"]
    if not question["file"]:
        (folder := context.out / "text").mkdir(exist_ok=True)
        (folder / "input.txt").write_text(question["name"], "utf-8")
    else:
        folder = (context.work / question["file"]).parent
    if str(question["file"]).lower().endswith(arrays.SUFFIXES):
        own = json.loads(loader["args"]) if loader["code"]["reference"] == "tensors" else {}
        inputs = LOADERS["tensors"](folder, inputs=own.get("inputs"), label=own.get("label"))[0][0]
        yield Prepared(question["name"], inputs if isinstance(inputs, tuple) else (inputs,))
        return
    try:
        samples = Samples({"root": str(folder), "loader": loader}, 0, context)
        found = [samples.load(it).inputs for it in range(len(samples))]
        if not found:
            raise InputError("it finds no sample")
    except Exception as error:
        raise RecipeMismatch(
            f"the loader {loader['code']['reference']} cannot read {question['name']!r} in a "
            "folder by itself. Give the model's inputs as a .npy or .npz file."
        ) from error
    finally:
        context.messenger.sample(None)
        if not question["file"]:
            (folder / "input.txt").unlink()
            folder.rmdir()
    yield from (Prepared(question["name"], it) for it in found)


def _photo(file: File, job: AnswerJob, assets: Path) -> Prepared:
    steps, photo = job["preprocessing"] or {}, read_rgb(file)
    takes_bytes = steps.get("normalized_by_the_file")
    if "processor" in steps:
        import transformers  # only the outputs of Hub models have it

        from toolchain.worker.data.hub_bytes import HubBytes
        from toolchain.worker.data.hub_images import processed
        from toolchain.worker.models.repository import preprocessor

        processor = preprocessor(assets, transformers.AutoImageProcessor)
        pixels = HubBytes(processor)(photo) if takes_bytes else processed(processor, photo)
        return Prepared(file.id, (pixels,), photo=photo)
    normalize = "none" if takes_bytes else {key: steps[key] for key in ("mean", "std")}
    transform = Transform(steps["size"], normalize, steps["resize"], steps["interpolation"])
    placement = None
    if "fit" in steps:
        transform = WholePhoto(steps["size"], normalize, steps["fit"])
        placement = transform.placement(photo.size)
    pixels = transform.as_bytes(photo) if takes_bytes else transform(photo)
    return Prepared(
        file.id,
        (pixels,),
        photo=photo if placement else transform.fitted(photo),
        placement=placement,
    )


def _clip(file: File, job: AnswerJob, assets: Path) -> Prepared:
    from toolchain.worker.data.clip_encoder import ClipEncoder

    steps = job["preprocessing"] or {}
    choices: list[list[int] | None] = [None]
    if job["about"]["layout"] == "ctc":  # with `sizes`, each method has a length of its own
        firsts = [it["inputs"][0] for it in job["methods"].values()]
        each = (next(iter(it.get("dynamic", {}).values()), it["shape"][-1:] * 2) for it in firsts)
        choices = [*sorted(each)] if not job["driver"] else [[0, steps["window"]]]
    encoders = [ClipEncoder(assets, it) for it in choices]
    encoder = next((it for it in encoders if not it.truncates(file)), encoders[-1])
    return Prepared(file.id, (encoder(file),), encoder.truncates(file))


def _texts(texts: list[str], job: AnswerJob, assets: Path) -> Iterator[Prepared]:
    from toolchain.worker.models.sentence_settings import SentenceSettings
    from toolchain.worker.models.tokenizing import Tokenizing, as_inputs

    steps, task = job["preprocessing"] or {}, job["task"]
    if (takes_pairs := bool(steps.get("pairs"))) and len(texts) < 2:
        wanted = "a question and its context" if task == "question-answering" else "two texts"
        raise RecipeMismatch(f"this model reads {wanted}. Give each in quotes of its own.")
    tokenizing = Tokenizing(
        assets,
        steps.get("tokens") or job["constants"]["get_max_context_len"] - 1,
        SentenceSettings.as_described(steps),
        takes_pairs=takes_pairs,
        truncation=steps.get("truncation", "longest_first"),
    )
    if task == "question-answering" and not tokenizing.leaves_room(texts[0]):
        raise RecipeMismatch(f"the question fills all {steps['tokens']} tokens. Shorten it.")
    for text in texts[takes_pairs:]:
        own, offsets = (*texts[:takes_pairs], text), list[tuple[int, int] | None]()
        if task in ("question-answering", "token-classification"):
            rows, offsets = tokenizing.located(own)
        else:
            rows = tokenizing.padded(own) if "tokens" in steps else [tokenizing.ids(own)]
        yield Prepared(text, as_inputs(rows), tokenizing.truncates(own), text=text, offsets=offsets)
