"""The recipe's `model.task`, which is a name or a mapping."""

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Tag,
    WithJsonSchema,
    model_validator,
)

from toolchain.catalog.tasks import DETECTION, TASKS, usual_name
from toolchain.recipe.fields import Reference, Section, WrongAt, one_of
from toolchain.recipe.spelling import unknown

TaskName = Annotated[
    str,
    BeforeValidator(lambda it: usual_name(it) if isinstance(it, str) else it),
    AfterValidator(one_of("task", TASKS)),
    WithJsonSchema({"enum": list(TASKS)}),
]
_LAYOUTS: list[Any] = [layout for it in TASKS.values() for layout in it.layouts]


class TaskSection(Section):
    name: TaskName
    layout: Annotated[str, WithJsonSchema({"enum": _LAYOUTS})] | None = None
    """How the outputs hold the answer. A Hub model's repository shows it."""
    objectness: bool | None = None
    """Whether a YOLO row has a score for any object. By default its width or values show it."""
    decode: Reference | None = None
    """Turns a detector's outputs into boxes, scores and classes, in place of a layout."""

    @model_validator(mode="after")
    def _fits_the_task(self) -> Self:
        known = TASKS[self.name].layouts
        if self.layout and self.layout not in known:
            why = unknown("layout", self.layout, known) if known else f"{self.name} has no layouts"
            raise WrongAt(why, "layout")
        if self.decode and self.name != DETECTION:
            raise WrongAt(f"only {DETECTION} calls this; remove it", "decode")
        if self.decode and self.layout:
            raise WrongAt("this takes the place of `layout`; keep one", "decode")
        if self.objectness is not None and self.layout != "yolo":
            raise WrongAt("this needs `layout: yolo`", "objectness")
        return self


NameOrSection = Annotated[
    Annotated[TaskName, Tag("<version>")] | Annotated[TaskSection, Tag("<mapping>")],
    Discriminator(lambda it: "<mapping>" if isinstance(it, dict | TaskSection) else "<version>"),
]
