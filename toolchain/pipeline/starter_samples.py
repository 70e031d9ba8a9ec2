"""The samples that `ptebuild init` gives a Hub model, of the kind that its task takes."""

import csv
import io
from collections.abc import Iterable
from typing import Any, NamedTuple

from toolchain.catalog.tasks import NAME_FOR_PAIRS, Task
from toolchain.recipe.load import load_recipe
from toolchain.recipe.shipped import RECIPES


class Starter(NamedTuple):
    files: dict[str, bytes]  # for a folder beside the recipe
    args: dict[str, Any]
    calibration: int
    source: dict[str, Any] | None = None  # in place of the files


def starter_for(task: Task, hubs_name: str | None, config: dict[str, Any]) -> Starter:
    if task.loader == "audio-folder":
        clips = (RECIPES / "whisper/clips").iterdir()
        return Starter({it.name: it.read_bytes() for it in clips}, {}, 1)
    if task.loader != "text":
        photos = load_recipe("resnet18").recipe.data
        args = {"glob": photos.args["glob"]} | ({"size": 320} if task.loader == "detection" else {})
        source = photos.source.model_dump(exclude_none=True)
        return Starter({}, args, 12, source)
    _, *pairs = csv.reader((RECIPES / "reranker/pairs.csv").read_text("utf-8").splitlines())
    answered = [it for it in pairs if it[2]]
    if task.name == "question-answering":
        files = {"questions.csv": _table([("question", "context", "answer"), *answered])}
    elif task.name == "text-ranking" or (
        task.scores_classes and hubs_name in (NAME_FOR_PAIRS, "text-ranking")
    ):
        files = {"pairs.csv": _table([("text", "text_pair"), *(it[:2] for it in pairs)])}
    elif task.name in ("token-classification", "text2text-generation"):
        prefix = _prefix(config) if task.methods else ""
        files = {"sentences.txt": "".join(f"{prefix}{it[1]}\n" for it in answered).encode()}
    else:
        paragraphs = (RECIPES / "smollm2/paragraphs.txt").read_bytes()
        return Starter({"paragraphs.txt": paragraphs}, {"tokens": 64}, 36)
    return Starter(files, {"tokens": 64}, 28)


def chat_starter() -> Starter:
    return Starter({"chats.jsonl": (RECIPES / "smollm2/chats.jsonl").read_bytes()}, {}, 16)


def _table(rows: Iterable[Iterable[str]]) -> bytes:
    csv.writer(table := io.StringIO()).writerows(rows)
    return table.getvalue().encode()


def _prefix(config: dict[str, Any]) -> str:
    """T5 is told its job in words. A translation suits one sentence better than a summary does."""
    jobs = config.get("task_specific_params")
    each = jobs.values() if isinstance(jobs, dict) else ()
    prefixes = [str(it["prefix"]) for it in each if isinstance(it, dict) and it.get("prefix")]
    return next((it for it in prefixes if it.startswith("translate")), next(iter(prefixes), ""))
