"""The recipe's keys and the rules between them."""

import re
from typing import Annotated, Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    WithJsonSchema,
    model_validator,
)

from toolchain.catalog import toolchains
from toolchain.catalog.backends import sdks
from toolchain.catalog.backends.description import Sdk, release_of
from toolchain.catalog.metrics import METRICS, metric_named
from toolchain.catalog.tasks import DETECTION, PACKAGES, SPEECH
from toolchain.recipe.fields import (
    REFERENCE,
    Duration,
    KeyPath,
    Name,
    Section,
    Size,
    Version,
    WrongAt,
    one_or_many,
)
from toolchain.recipe.loaders import HUB_LOADER_ARGS, LOADER_ARGS, TOKENIZER
from toolchain.recipe.model import CallSection, Model
from toolchain.recipe.source import Source, Url
from toolchain.recipe.spelling import unknown
from toolchain.recipe.targets import Gates, Target

_SAMPLES, _SAMPLES_OF_MANY_TOKENS = 200, 32  # that are evaluated by default
_SDK_VERSION = r"\d+(\.\d+){1,3}"
_TEXTS = one_or_many({"type": "string"})
VersionOrSource = Annotated[
    Annotated[Version, Tag("<version>")] | Annotated[Source, Tag("<source>")],
    Discriminator(lambda value: "<source>" if isinstance(value, dict | Source) else "<version>"),
]


def _requirement(text: str) -> str:
    requirement = Requirement(text)
    if requirement.url:
        raise ValueError("a package comes from an index; add its index under `indexes`")
    return str(requirement)


def _loader(name: str) -> str:
    if name not in (known := LOADER_ARGS | HUB_LOADER_ARGS) and not re.fullmatch(REFERENCE, name):
        raise ValueError(unknown("loader", name, known) + ", or file.py:function")
    return name


def _metric(name: str) -> str:
    if name not in METRICS and not re.fullmatch(REFERENCE, name):
        raise ValueError(unknown("metric", name, METRICS) + ", or file.py:function")
    return name


def _format_version(value: object) -> int:
    if str(value) != "1":
        raise ValueError(f"this ptebuild reads version 1 recipes, not {value}; upgrade it")
    return 1


class Toolchain(Section):
    executorch: VersionOrSource = toolchains.DEFAULT_EXECUTORCH
    """A version, or a source that is a wheel."""
    python: Version | None = None
    torch: Version | None = None
    torchvision: Version | None = None
    qnn: VersionOrSource | None = None
    """A known version, or a source that also has `version`."""
    packages: Annotated[list[Annotated[str, AfterValidator(_requirement)]], *_TEXTS] = []
    indexes: Annotated[list[Url], *_TEXTS] = []
    """Package indexes to search before the default one."""
    onednn: bool = True
    """Turn it off on hosts where oneDNN crashes. That changes the bytes."""
    cuda: bool = False
    """Install the CUDA libraries that torch asks for, which no build needs."""

    @property
    def executorch_version(self) -> str | None:
        if isinstance(self.executorch, str):
            return self.executorch + ".0" * (2 - self.executorch.count("."))
        wheel = re.match(r"executorch-([^-]+)-", self.executorch.file_name)
        return self.executorch.version or (wheel[1] if wheel else None)

    @property
    def _release(self) -> str:
        return (self.executorch_version or "").partition("+")[0]

    @property
    def tested(self) -> toolchains.TestedToolchain | None:
        return toolchains.TOOLCHAINS.get(self._release)

    def _stated(self, sdk: Sdk) -> str | Source | None:
        return getattr(self, sdk.name, None)

    def source_of(self, sdk: Sdk) -> Source:
        if isinstance(stated := self._stated(sdk), Source):
            return stated
        defaults = sdk.default_versions
        version = stated or defaults.get(self._release) or defaults[toolchains.DEFAULT_EXECUTORCH]
        return Source.model_validate({**sdk.releases[version], "version": version})

    @model_validator(mode="after")
    def _names_releases_of_the_sdks(self) -> Self:
        for sdk in sdks().values():
            stated = self._stated(sdk)
            if isinstance(stated, str) and stated not in sdk.releases:
                message = unknown(f"{sdk.title} version", stated, sdk.releases)
                raise WrongAt(f"{message}, or a source that also has `version`", sdk.name)
            if isinstance(stated, Source) and not re.fullmatch(_SDK_VERSION, stated.version or ""):
                example = sdk.default_versions[toolchains.DEFAULT_EXECUTORCH]
                message = f"a {sdk.title} source also needs `version`, such as {example}"
                raise WrongAt(message, sdk.name)
        return self


class Data(CallSection):
    source: Source
    loader: Annotated[str, AfterValidator(_loader)]
    calibration: Annotated[int, Field(ge=1)] = 100
    """Samples, drawn by the seed."""
    evaluation: Annotated[int, Field(ge=0)] | None = None
    """Samples drawn from the rest, by default up to 200; 0 skips evaluation."""
    pte_evaluation: Annotated[int, Field(ge=1)] | None = None
    """How many of those the .pte runs on: all, or 8 on an emulator if `evaluation` is not set."""
    metric: Annotated[str, AfterValidator(_metric)] | None = None
    """A built-in metric, or a function that scores one sample as metric(outputs, label)."""
    private: bool | None = None
    """Unless false, the output holds no sample's content or name. True also drops class names."""


class Limits(Section):
    open_files: Annotated[int, Field(ge=64, le=1_048_576)] = 1024
    memory: Annotated[Size, Field(ge=2**28)] = 12 * 2**30
    stage_timeout: Duration = 1800.0
    stall_timeout: Duration = 300.0
    calls: Annotated[int, Field(ge=1)] = 10_000
    """That the driver may make for one sample."""


class App(Section):
    qnn_runtime: Version | None = None
    """The version of QNN that the app ships. It cannot load what a later one compiled."""

    def runtime_of(self, sdk: Sdk) -> str | None:
        return getattr(self, f"{sdk.name}_runtime", None)


class Recipe(Section):
    version: Annotated[int, BeforeValidator(_format_version), WithJsonSchema({"const": 1})] = 1
    name: Name
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    toolchain: Toolchain = Toolchain()
    include: Annotated[list[str], *_TEXTS] = []
    """Files that the user's code reads without importing them, as glob patterns."""
    python_path: Annotated[list[str], *_TEXTS] = []
    """Further folders that the user's code imports from, such as ../src."""
    model: Model
    data: Data
    targets: Annotated[dict[Name, Target], Field(min_length=1)]
    gates: Gates = Gates()
    limits: Limits = Limits()
    app: App = App()

    @property
    def used_sdks(self) -> dict[str, Sdk]:
        needed = (target.described.sdk for target in self.targets.values())
        return {sdk.name: sdk for sdk in needed if sdk}

    @property
    def full_toolchain(self) -> Toolchain:
        """With the packages that the task brings."""
        task, own = self.model.described_task, self.toolchain.packages
        brought = [*(PACKAGES if self.tokenizer_role else ()), *task.packages]
        brought += task.hub_packages if self.model.hub else ()
        named = {canonicalize_name(Requirement(text).name) for text in own}
        added = [it for it in brought if Requirement(it).name not in named]
        return self.toolchain.model_copy(update={"packages": [*own, *added]})

    @property
    def tokenizer_role(self) -> str | None:
        """The source that has the files of the tokenizer or the processor."""
        if self.model.hub:
            return "hub"
        needs_one = self.data.loader in HUB_LOADER_ARGS.keys() - LOADER_ARGS.keys()
        return f"data.{TOKENIZER}" if needs_one and TOKENIZER in self.data.files else None

    @property
    def evaluation_count(self) -> int:
        if self.data.evaluation is not None:
            return self.data.evaluation
        return _SAMPLES_OF_MANY_TOKENS if self.model.described_task.gives_text else _SAMPLES

    def gates_for(self, target: str) -> Gates:
        own = self.targets[target].gates.model_dump(exclude_none=True)
        return self.gates.model_copy(update=own)

    def units(self) -> list[tuple[str, str | None]]:
        """The target and the SoC of each file."""
        return [(name, soc) for name, it in self.targets.items() for soc in it.soc or (None,)]

    def file_name(self, target: str, soc: str | None) -> str:
        return "-".join(filter(None, (self.name, target, soc))) + ".pte"

    def sources(self) -> dict[str, tuple[KeyPath, Source]]:
        """Every source by its role, with the key that states it."""
        found: dict[str, tuple[KeyPath, object]] = {
            "executorch": (("toolchain", "executorch"), self.toolchain.executorch)
        }
        for name, sdk in sdks().items():
            source = self.toolchain.source_of(sdk)
            # An unused SDK with no stated hash would have to be downloaded just to be locked.
            if name in self.used_sdks or source.sha256:
                found[name] = (("toolchain", name), source)
        found |= {
            "model": (("model", "exported"), self.model.exported),
            "hub": (("model", "hub"), self.model.hub_source),
            "weights": (("model", "weights"), self.model.weights),
            "data": (("data", "source"), self.data.source),
        }
        for section, call in (("model", self.model), ("data", self.data)):
            for name, source in call.files.items():
                found[f"{section}.{name}"] = ((section, "files", name), source)
        return {role: (at, it) for role, (at, it) in found.items() if isinstance(it, Source)}

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        executorch = self.toolchain.executorch_version
        for sdk in self.used_sdks.values():
            version = self.toolchain.source_of(sdk).version
            if executorch and version and (why := sdk.why_unpaired(executorch, version)):
                raise WrongAt(why, "toolchain", sdk.name)
            self._check_the_app_loads(sdk, str(version))
        files: set[str] = set()
        for name, soc in self.units():
            if self.data.evaluation == 0:
                self._check_needs_no_evaluation(name, self.targets[name])
            if (file := self.file_name(name, soc).lower()) in files:
                raise WrongAt(f"two targets would write {file}; rename one", "targets", name)
            files.add(file)
            self._check_executorch_knows(name, soc)
        self._check_loader()
        self._check_task()
        takes_bytes = self.data.loader in LOADER_ARGS and self.data.args.get("pixels") == "uint8"
        if takes_bytes and self.model.driver:
            message = "a driver decides what each method gets; normalize in the model instead"
            raise WrongAt(message, "data", "args", "pixels")
        for name in () if self.model.awaits_its_layout else self.targets:
            self._check_sizes(name)
        return self

    def _check_executorch_knows(self, target: str, soc: str | None) -> None:
        release = (self.toolchain.executorch_version or "").partition("+")[0]
        devices = self.targets[target].described.devices
        if any(it.name == soc and release in it.unknown_to for it in devices):
            message = (
                f"executorch {release} does not know {soc}; use {toolchains.DEFAULT_EXECUTORCH}"
            )
            raise WrongAt(message, "targets", target, "soc")

    def _check_the_app_loads(self, sdk: Sdk, compiler: str) -> None:
        runtime = self.app.runtime_of(sdk)
        if not runtime or release_of(compiler) <= release_of(runtime):
            return
        executorch = self.toolchain.executorch_version or ""
        old_enough = [
            it
            for it in sorted(sdk.releases, key=release_of)
            if release_of(it) <= release_of(runtime) and not sdk.why_unpaired(executorch, it)
        ]
        other = f", or set `toolchain.{sdk.name}: {old_enough[-1]}`" if old_enough else ""
        raise WrongAt(
            f"{sdk.title} {runtime} cannot load files that {sdk.title} {compiler} compiles. Ship "
            f"that version or a later one in the app{other}",
            "app",
            f"{sdk.name}_runtime",
        )

    def _check_loader(self) -> None:
        task, loader = self.model.described_task, self.data.loader
        needs_a_tokenizer = loader in HUB_LOADER_ARGS.keys() - LOADER_ARGS.keys()
        why = None
        if needs_a_tokenizer and not (self.tokenizer_role and task.name):
            why = f"this loader needs `model.hub`, or `model.task` and `data.files.{TOKENIZER}`"
        elif loader == "detection" and task.name != DETECTION:
            why = f"this loader needs the task {DETECTION}, under `model.task`"
        elif (self.model.hub or needs_a_tokenizer) and loader in HUB_LOADER_ARGS.keys() - {
            task.loader
        }:
            why = f"this task takes `{task.loader}`"
        if why:
            raise WrongAt(f"{why}; or name a loader of your own", "data", "loader")

    def _check_task(self) -> None:
        task = self.model.described_task
        misplaced = {
            "max_kl": not task.gives_text and f"the tasks that write tokens, and {SPEECH}",
            "min_agreement": task.name != DETECTION and f"the task {DETECTION}",
        }
        for name, target in self.targets.items():
            if task.methods and not task.methods_on(target.described):
                message = f"{task.name} does not work on {target.backend} yet; use xnnpack"
                raise WrongAt(message, "targets", name, "backend")
            for gate, use in misplaced.items():
                if use and getattr(self.gates_for(name), gate) is not None:
                    key = ("targets", name) if getattr(target.gates, gate) is not None else ()
                    raise WrongAt(f"this gate is for {use}; use `min_sqnr_db`", *key, "gates", gate)
            is_an_error_rate = not metric_named(self.data.metric).higher_is_better
            if is_an_error_rate and self.gates_for(name).min_metric is not None:
                message = "less of this is better, so `min_metric` says nothing; gate its drop"
                raise WrongAt(message, "data", "metric")

    def _check_sizes(self, name: str) -> None:
        methods = self.model.methods_on(self.targets[name].described)
        varying = {method: it.varying for method, it in methods.items()}
        if self.model.exported and not any(varying.values()):
            return  # its own bounds are known only once it is loaded
        try:
            self.targets[name].sizes_for(varying | {it: [] for it in self.model.constants})
        except ValueError as error:
            key = "sizes" if self.targets[name].sizes else "backend"
            is_ctc = self.model.hub and self.model.layout == "ctc"
            other = ". Or give it one length, with `model.args: {padded: true}`" if is_ctc else ""
            raise WrongAt(f"{error}{other}", "targets", name, key) from None

    def _check_needs_no_evaluation(self, name: str, target: Target) -> None:
        remedy = "needs samples, but `data.evaluation` is 0; raise that or remove this"
        for key in target.gates.accuracy_keys:
            raise WrongAt(f"this gate {remedy}", "targets", name, "gates", key)
        for key in self.gates.accuracy_keys:
            raise WrongAt(f"this gate {remedy}", "gates", key)
