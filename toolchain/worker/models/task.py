"""What a task knows of its model, wherever the model came from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from toolchain.catalog.tasks import task_named
from toolchain.protocol import jobs
from toolchain.worker.core.app_cache import CacheForm
from toolchain.worker.core.calls import Inputs, Outputs
from toolchain.worker.core.trees import named_tensors
from toolchain.worker.core.user_code import find
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.models.boxes import Candidates, Detections

PLAINLY = jobs.Read(outputs=1, mask=None, blank=None, decoding=None)


@dataclass(frozen=True, kw_only=True)
class About:
    layout: str | None = None
    objectness: bool | None = None
    decode: Callable[..., Any] | None = None
    labels: list[str] | None = None
    label_ids: list[int] | None = None
    tokenizer: Path | None = None


class Task:
    """This one serves any module whose answers are judged as they are."""

    token_outputs: tuple[str, ...] = ()
    """Those that score the next token. A model with any keeps a KV cache.

    No call reads a part of the cache that the same sequence has not written. So the cache needs
    neither an initial value nor a reset, and may stay a buffer that is written in place.
    """

    def __init__(
        self, model: Any, about: About | None = None, read: jobs.Read | None = None
    ) -> None:
        """`ptebuild run` has no model."""
        self.model, self.about, self.read = model, about or About(), read or PLAINLY

    @property
    def constants(self) -> dict[str, Any]:
        """Further methods of the file, which return these values."""
        return {}

    @property
    def cache_form(self) -> CacheForm | None:
        """Where the backend leaves the KV cache to the app."""
        return None

    @property
    def labels(self) -> list[str] | None:
        """The names of the model's classes."""
        return self.about.labels

    @cached_property
    def tokenizer(self) -> Any:
        from toolchain.worker.models import repository  # not every recipe has transformers

        return self.about.tokenizer and repository.tokenizer(self.about.tokenizer)

    def check(self) -> None:
        """Raises if the model does not do the task as it should."""

    def settled(self, inputs: list[str], answers: Iterator[Outputs]) -> jobs.Read:
        """Takes the names of the inputs, and a few answers, of which a driver leaves none."""
        return PLAINLY

    def mask_in(self, inputs: Inputs) -> torch.Tensor | None:
        return mask_in(inputs, self.read)

    def text_of(self, result: Any) -> str | None:
        return result if isinstance(result, str) else None

    def words_in(self, text: str) -> list[str] | None:
        """Where the model has its own way of comparing words."""
        return None

    def score_of(self, result: Any) -> float | None:
        """Of a model that gives one."""
        scores = first_tensor(result)
        return float(scores) if scores is not None and scores.numel() == 1 else None

    def detections(self, result: Any, inputs: Inputs) -> Detections | None:
        """In pixels of the input."""
        return None

    def candidates(self, outputs: Outputs) -> Candidates | None:
        """All that might be detected, as a smooth function of the outputs."""
        return None

    def classes_of(self, labelled: torch.Tensor) -> torch.Tensor | None:
        """The model's classes for those of a label, if the two can be matched."""
        return labelled


def first_tensor(result: Any) -> torch.Tensor | None:
    return next(iter(named_tensors(result).values()), None)


def mask_in(inputs: Inputs, read: jobs.Read) -> torch.Tensor | None:
    return None if read["mask"] is None else inputs[read["mask"]] != 0


def without_padding(output: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """No app reads what a model says of the padding."""
    fits = mask is not None and output.shape[:2] == mask.shape and mask.any()
    return output[mask][None] if fits else output


def task_for(model: Any, name: str, told: jobs.About | None, work: WorkFolder) -> Task:
    kind = resolve_name(task_named(name, told and told["layout"]).worker)
    if not told:
        return kind(model)
    about = About(
        layout=told["layout"],
        objectness=told["objectness"],
        decode=find(told["decode"], work) if told["decode"] else None,
        labels=told["labels"],
        label_ids=told["label_ids"],
        tokenizer=work / told["tokenizer"] if told["tokenizer"] else None,
    )
    return kind(model, about, told["read"])
