"""The recipe's `model` section."""

from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from toolchain.catalog.backends.description import Backend
from toolchain.catalog.tasks import CTC, DETECTION, SPEECH, TASKS, UNSTATED, Task, task_named
from toolchain.protocol.signatures import FORWARD
from toolchain.recipe.fields import (
    TEXT_OR_NUMBER,
    Keyword,
    Name,
    Reference,
    Section,
    WrongAt,
    matching,
)
from toolchain.recipe.methods import Constant, Method, MethodName, OutputNames
from toolchain.recipe.options import section_of
from toolchain.recipe.source import Source
from toolchain.recipe.spelling import unknown
from toolchain.recipe.task import NameOrSection, TaskSection
from toolchain.recipe.urls import HUB

Repository = Annotated[
    str,
    BeforeValidator(
        lambda it: it.removeprefix(f"{HUB}/").rstrip("/") if isinstance(it, str) else it
    ),
    matching(r"(\w[\w.-]*/)?\w[\w.-]*", "a repository such as openai/whisper-tiny, or {path: ...}"),
]
RepositoryOrFolder = Annotated[
    Annotated[Repository, Tag("<version>")] | Annotated[Source, Tag("<source>")],
    Discriminator(lambda value: "<source>" if isinstance(value, dict | Source) else "<version>"),
]


class Slice(Section):
    output: Annotated[str, TEXT_OR_NUMBER] | None = None
    """By default the first."""
    axis: int = -1
    start: int | None = None
    stop: int | None = None


class CallSection(Section):
    args: dict[str, Any] = {}
    files: dict[Keyword, Source] = {}
    """Further sources, each passed as a keyword argument that is a Path."""

    @model_validator(mode="after")
    def _passes_each_name_once(self) -> Self:
        for name in self.files:
            if self.args.get(name) is not None:
                raise WrongAt(f"{name!r} is also in `args`; keep one", "files", name)
            if name == "source":
                raise WrongAt("the name 'source' is taken; choose another", "files", name)
        return self


class Model(CallSection):
    factory: Reference | None = None
    exported: Source | None = None
    """A .pt2 file, in place of a factory. It is trusted as code."""
    hub: RepositoryOrFolder | None = None
    """A repository on the Hugging Face Hub, or a source in the same layout."""
    revision: (
        Annotated[str, matching(r"\w[\w./-]*", "a branch, a tag or a commit"), TEXT_OR_NUMBER]
        | None
    ) = None
    task: NameOrSection | None = None
    """What the model does. That decides how its answers are read, and its metrics."""
    weights: Source | None = None
    outputs: OutputNames | None = None
    """The outputs to keep, by key or position."""
    slices: dict[Name, Slice] = {}
    """Names for parts of an output. Each is judged on its own."""
    methods: Annotated[dict[MethodName, Method], Field(min_length=1)] | None = None
    """The module's methods that the file holds. By default, `forward` alone."""
    driver: Reference | None = None
    """Calls the methods as the app will, as driver(model, *inputs)."""
    constants: dict[MethodName, Constant] = {}
    """Further methods, which take nothing and return these values."""

    @property
    def stated_task(self) -> TaskSection | None:
        return TaskSection(name=self.task) if isinstance(self.task, str) else self.task

    @property
    def layout(self) -> str | None:
        stated = self.stated_task
        if stated and stated.name == SPEECH and not stated.layout:
            is_ctc = not self.hub or any(it.name in self.args for it in CTC.args)
            return "ctc" if is_ctc else None
        return stated.layout if stated else None

    @property
    def awaits_its_layout(self) -> bool:
        """Only the repository shows whether it holds Whisper or a CTC model."""
        return self.described_task.name == SPEECH and not self.layout

    @property
    def described_task(self) -> Task:
        return task_named(it.name, self.layout) if (it := self.stated_task) else UNSTATED

    @property
    def hub_task(self) -> Task | None:
        return self.described_task if self.task and self.hub else None

    @property
    def hub_args(self) -> dict[str, Any]:
        """With the task's defaults."""
        task = self.described_task
        return task.completed(section_of("Args", task.args).model_validate(self.args).model_dump())

    @property
    def hub_source(self) -> Source | None:
        if not isinstance(self.hub, str):
            return self.hub
        return Source(url=[f"{HUB}/{self.hub}/tree/{self.revision or 'main'}"])

    @property
    def all_methods(self) -> dict[str, Method]:
        if (task := self.described_task).methods:
            dynamic = task.dynamic(self.hub_args)
            return {
                name: Method(inputs=[*it], dynamic=dynamic) for name, it in task.methods.items()
            }
        methods = self.methods or {FORWARD: Method()}
        if self.hub and (dynamic := task.dynamic(self.hub_args)):
            methods = self.methods or {FORWARD: Method(dynamic=dynamic)}
        if self.outputs:
            return {FORWARD: methods[FORWARD].model_copy(update={"outputs": self.outputs})}
        return methods

    def methods_on(self, backend: Backend) -> dict[str, Method]:
        if backend.app_holds_the_cache and (own := self.described_task.methods_on(backend)):
            return {name: Method(inputs=[*it]) for name, it in own.items()}
        return self.all_methods

    @property
    def has_a_driver(self) -> bool:
        return bool(self.driver or self.described_task.methods)

    @property
    def shapes_may_differ(self) -> bool:
        """Between samples. The model then has to run to show whether each one fits."""
        varies = any(it.dynamic for it in self.all_methods.values())
        return bool(self.has_a_driver or self.methods or self.exported or varies)

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(map(bool, (self.factory, self.exported, self.hub))) != 1:
            raise ValueError("a model needs exactly one of `factory`, `exported` and `hub`")
        if self.described_task.methods and not self.hub:
            message = "this task needs a model from the `hub`; write a `driver`, and name a "
            raise WrongAt(
                f"{message}`data.metric` such as {self.described_task.metrics[0]}", "task"
            )
        stated = self.stated_task
        if stated and stated.name == DETECTION and not (self.hub or stated.layout or stated.decode):
            raise WrongAt(
                f"say how the outputs hold the boxes, as in {{name: {DETECTION}, layout: yolo}}. "
                "There are also `layout: detr` and `decode: file.py:function`",
                "task",
            )
        if self.revision and not isinstance(self.hub, str):
            raise WrongAt("only a repository has a revision; remove this", "revision")
        if self.hub:
            self._check_hub()
        if self.exported and (self.args or self.files or self.weights):
            raise WrongAt("an exported model takes no `args`, `files` or `weights`", "exported")
        return self

    def _check_hub(self) -> None:
        if not (task := self.hub_task):
            raise WrongAt(f"this needs a `task`, one of: {', '.join(TASKS)}", "hub")
        own = ("methods", "outputs") if task.methods else ()
        for key in (it for it in ("weights", "files", "driver", *own) if getattr(self, it)):
            raise WrongAt("the repository and its task decide this; remove it", key)
        known = [it.name for it in task.args]
        for key in self.args.keys() - known:
            raise WrongAt(unknown("argument", key, known), "args", key)
        try:
            _ = self.hub_args
        except ValidationError as error:
            fault = error.errors()[0]
            raise WrongAt(fault["msg"], "args", *fault["loc"]) from None
        except ValueError as error:
            raise WrongAt(str(error), "args") from None

    @model_validator(mode="after")
    def _can_call_each_method(self) -> Self:
        task = self.described_task
        for name, method in (self.methods or {}).items():
            if name != FORWARD and self.exported:
                raise WrongAt("a .pt2 holds `forward` alone; use a `factory`", "methods", name)
            if name != FORWARD and not self.driver:
                message = "nothing would call this method; add a `model.driver` that does"
                raise WrongAt(message, "methods", name)
            if self.outputs and (name != FORWARD or method.outputs):
                raise WrongAt("move this under its method, in `methods`", "outputs")
        for name in self.constants.keys() & {*self.all_methods, *task.methods_for_an_app_cache}:
            raise WrongAt("a method has this name; rename the constant", "constants", name)
        return self
