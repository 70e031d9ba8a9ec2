"""The steps of action.yml: `plan`, `build` and `finish`. Inputs come as JSON in a variable."""

import json
import os
import sys
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from toolchain.catalog.backends import sdks
from toolchain.cli.console import show_error
from toolchain.cli.options import load_all
from toolchain.errors import PtebuildError, UsageError
from toolchain.machine.housekeeping import trim_cache
from toolchain.output.manifest import MANIFEST_FILE
from toolchain.pipeline.locking import current_lock
from toolchain.pipeline.scheduler import NO_SAMPLES_FILE
from toolchain.progress import Progress
from toolchain.protocol import digest
from toolchain.recipe.load import RecipeFile
from toolchain.recipe.units import parse_size
from toolchain.store.cache import Cache, read_entry, remove_tree
from toolchain.store.sources import SourceStore


@dataclass(frozen=True)
class Action:
    inputs: dict[str, str]
    cache: Cache

    def plan(self) -> dict[str, str]:
        self._command()  # A wrong input stops the job before anything is restored.
        self._cache_size()
        outputs = {"folder": str(self._out)}
        # Named one by one, so that nothing else in the folder is ever stored.
        downloads = "\n".join(map(str, self._downloads))
        if self._is_on("cache") and downloads:
            outputs |= {"downloads-path": downloads, "downloads-prefix": self._downloads_prefix}
        if self._is_on("cache") and self._is_on("reuse-stages"):
            stages = str(self.cache.folder("stages"))
            outputs |= {"stages-path": stages, "stages-prefix": self._stages_prefix}
        return outputs

    def build(self) -> dict[str, str]:
        self._started.touch()
        # In this process's place, so that the runner's signals reach the build.
        os.execv(sys.executable, [sys.executable, "-I", "-m", "toolchain.cli", *self._command()])

    def finish(self) -> dict[str, str]:
        outputs, passed = {}, os.environ["BUILD_OUTCOME"] == "success"
        if passed:
            folders = (self._out / each.recipe.name for each in self._loaded)
            outputs["manifests"] = json.dumps([str(it / MANIFEST_FILE) for it in folders])
        if not self._is_on("cache"):
            return outputs
        if passed and self._is_on("reuse-stages"):
            self._drop_unused_stages()
        if self._is_on("reuse-stages") and not all(map(_has_public_data, self._loaded)):
            self._drop_stages_with_samples()
        trim_cache(self.cache, self._cache_size())
        return outputs | {"downloads-key": self._downloads_key(), "stages-key": self._stages_key()}

    def _command(self) -> list[str]:
        """Values follow `=` or `--`, so none can be taken for an option."""
        executor = self._choice("executor", "auto", "docker", "native")
        options = ["--locked", f"--out={self._out}", f"--executor={executor}"]
        options += [f"--target={target}" for target in self._targets]
        if baseline := self.inputs["baseline"].strip():
            options.append(f"--baseline={baseline}")
        if not self._is_on("reuse-stages"):
            options.append("--no-cache")
        return ["build", *options, "--", *self._recipes]

    def _choice(self, name: str, *valid: str) -> str:
        if (value := self.inputs[name].strip()) not in valid:
            raise UsageError(f"The input `{name}` is {value!r}; use one of {', '.join(valid)}.")
        return value

    def _is_on(self, name: str) -> bool:
        return self._choice(name, "true", "false") == "true"

    def _cache_size(self) -> int:
        try:
            return parse_size(self.inputs["cache-size"].strip())
        except ValueError as error:
            raise UsageError(f"The input `cache-size`: {error}") from None

    @property
    def _out(self) -> Path:
        if not (out := self.inputs["out"].strip()) or not out.isprintable():
            raise UsageError(f"The input `out` is {out!r}; name one folder.")
        return Path(out).absolute()

    @property
    def _recipes(self) -> list[str]:
        if names := [it.strip() for it in self.inputs["recipes"].split("\n") if it.strip()]:
            return names
        raise UsageError("The input `recipes` is empty; name one recipe on each line.")

    @property
    def _targets(self) -> list[str]:
        return self.inputs["targets"].split()

    @property
    def _started(self) -> Path:
        return Path(os.environ["RUNNER_TEMP"], "ptebuild-started")

    @cached_property
    def _loaded(self) -> list[RecipeFile]:
        return list(load_all(self._recipes).values())

    @cached_property
    def _downloads(self) -> list[Path]:
        """Without private data, and without the SDK, whose licence forbids passing it on."""
        store, hashes = SourceStore(self.cache, Progress(), offline=True), set()
        for loaded in self._loaded:
            sources = current_lock(loaded, store, locked=True).sources
            left_out = {*sdks(), *loaded.local_paths()}
            if not _has_public_data(loaded):
                left_out |= {role for role in sources if role.partition(".")[0] == "data"}
            hashes |= {it.sha256 for role, it in sources.items() if role not in left_out}
        return [self.cache.folder("downloads") / name for name in sorted(hashes)]

    @property
    def _downloads_prefix(self) -> str:
        return f"ptebuild-downloads-{digest([it.name for it in self._downloads])[:16]}-"

    def _downloads_key(self) -> str:
        """The same for every job and commit with these sources, so they are stored once."""
        present = [file.name for file in self._downloads if file.is_file()]
        key = self._downloads_prefix + digest(present)[:16]
        return key if present and key != os.environ["RESTORED_DOWNLOADS"] else ""

    @property
    def _stages_prefix(self) -> str:
        return f"ptebuild-stages-{digest([sorted(self._recipes), sorted(self._targets)])[:16]}-"

    def _stages_key(self) -> str:
        entries = {
            folder.name: read_entry(folder / "entry.json")
            for folder in sorted(self.cache.folder("stages").iterdir())
        }
        key = self._stages_prefix + digest(entries)[:16]
        is_stored = os.environ["RESTORED_STAGES"].startswith(key)
        if is_stored or not entries or not self._is_on("reuse-stages"):
            return ""
        # A prefix restores the newest key and a key is written once, so a revert needs a new one.
        return f"{key}-{uuid.uuid4().hex[:8]}"

    def _drop_unused_stages(self) -> None:
        """A build that passed has made or touched every stage that it needs."""
        started = self._started.stat().st_mtime_ns
        for folder in self.cache.folder("stages").iterdir():
            if folder.stat().st_mtime_ns < started:
                remove_tree(folder)

    def _drop_stages_with_samples(self) -> None:
        """Pull requests from forks can read what is stored."""
        for folder in self.cache.folder("stages").iterdir():
            if not (folder / NO_SAMPLES_FILE).exists():
                remove_tree(folder)


def _has_public_data(loaded: RecipeFile) -> bool:
    return loaded.recipe.data.private is False


def main() -> None:
    action = Action(json.loads(os.environ["PTEBUILD_INPUTS"]), Cache.default())
    steps = {"plan": action.plan, "build": action.build, "finish": action.finish}
    try:
        outputs = steps[sys.argv[1]]()
    except PtebuildError as error:
        show_error(error)
        sys.exit(error.exit_status)
    end = uuid.uuid4().hex
    with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as file:
        file.writelines(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items())


if __name__ == "__main__":
    main()
