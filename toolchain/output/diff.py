"""Why two outputs differ, from the first step of a build to the last."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolchain.catalog.backends import sdks
from toolchain.errors import VerificationError
from toolchain.output.manifest import Artifact, Manifest, read_manifest
from toolchain.output.pte_facts import DelegateFacts, PteFacts
from toolchain.output.ranges import describe_shifts, range_shifts
from toolchain.recipe.load import load_recipe
from toolchain.recipe.lock import Lock, read_lock
from toolchain.store.hashing import sha256_of

_MOST_LINES = 8
_OF_WEIGHTS = ("weights", "model", "hub")


@dataclass(frozen=True)
class Difference:
    what: str
    details: list[str]


@dataclass(frozen=True)
class FilePair:
    label: str
    first: Artifact | None
    second: Artifact | None

    @property
    def is_identical(self) -> bool:
        first, second = self.first, self.second
        # A file that failed has a recorded hash, but is not there.
        are_there = first and second and first.status == second.status == "passed"
        return bool(first and second and are_there and first.sha256 == second.sha256)


@dataclass(frozen=True)
class Comparison:
    differences: list[Difference]  # the first is the cause
    files: list[FilePair]

    @property
    def is_identical(self) -> bool:
        return bool(self.files) and all(pair.is_identical for pair in self.files)


@dataclass(frozen=True)
class _Side:
    folder: Path
    manifest: Manifest

    @staticmethod
    def read(folder: Path) -> "_Side":
        manifest = read_manifest(folder)
        for artifact in manifest.artifacts:
            file = folder / artifact.file
            if artifact.status == "passed" and (
                not file.is_file()
                or (sha256_of(file), file.stat().st_size) != (artifact.sha256, artifact.bytes)
            ):
                raise VerificationError(f"{file} is not the file that its manifest describes.")
            for name, sha256 in artifact.stage_files.items():
                if not (kept := folder / name).is_file() or sha256_of(kept) != sha256:
                    raise VerificationError(f"{kept} is missing or damaged; get a fresh copy.")
        for name in (manifest.recipe_file, manifest.lock_file):
            if not (folder / name).is_file():
                raise VerificationError(f"{folder / name} is missing; get a fresh copy.")
        return _Side(folder, manifest)

    def recipe(self) -> dict[str, Any]:
        """Without what a later step compares, and what cannot change a file."""
        recipe = load_recipe(self.folder / self.manifest.recipe_file).recipe
        values = recipe.model_dump(
            exclude={
                **dict.fromkeys(("name", "toolchain", "gates", "limits", "app"), True),
                "model": {"weights", "exported", "files", "hub", "revision"},
                "data": {"source", "files"},
                "targets": {"__all__": {"gates"}},
            }
        )
        own = (f"{self.manifest.name}.yaml", f"{self.manifest.name}.lock")
        code = {name: it for name, it in self.manifest.recipe_files.items() if name not in own}
        return values | {"code": code, "toolchain.onednn": recipe.toolchain.onednn}

    def toolchain(self) -> dict[str, Any]:
        lock = read_lock(self.folder / self.manifest.lock_file, Lock)
        packages = lock.environment.versions | self.manifest.toolchain
        packages |= dict.fromkeys(self.manifest.left_out)
        return packages | {
            "sha256": self.hashes(*sdks(), "executorch"),
            "ptebuild": self.manifest.builder,
        }

    def hashes(self, *roles: str) -> dict[str, str]:
        sources = self.manifest.sources.items()
        return {role: it["sha256"] for role, it in sources if role.partition(".")[0] in roles}


def compare_outputs(first_folder: Path, second_folder: Path) -> Comparison:
    first, second = _Side.read(first_folder), _Side.read(second_folder)
    ones, others = ({it.label: it for it in side.manifest.artifacts} for side in (first, second))
    files = [FilePair(label, ones.get(label), others.get(label)) for label in ones | others]
    pairs = [(it.first, it.second) for it in files if it.first and it.second]
    found: dict[str, Iterable[str]] = {
        "recipe": [*changes(first.recipe(), second.recipe())] or _chosen_precisions(pairs),
        "toolchain": changes(first.toolchain(), second.toolchain()),
        "weights": changes(first.hashes(*_OF_WEIGHTS), second.hashes(*_OF_WEIGHTS)),
        "samples": _samples(first.manifest, second.manifest),
        "decoded inputs": _decoded_inputs(first.manifest, second.manifest),
        "quantization ranges": _ranges(first.folder, second.folder, pairs),
        "partitions": _partitions(pairs),
        "delegate payloads": _payloads(pairs),
    }
    differences = [Difference(what, _cut(lines)) for what, it in found.items() if (lines := [*it])]
    return Comparison(differences, files)


def _cut(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {more} more"] if more > 0 else lines


def changes(old: Any, new: Any, name: str = "") -> Iterator[str]:
    """`a.b: old -> new` for each value that differs between two nested mappings."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from changes(old.get(key), new.get(key), f"{name}.{key}" if name else key)
    elif old != new:
        yield f"{name}: {_shown(old)} -> {_shown(new)}"


def _shown(value: object) -> str:
    text = "none" if value is None else str(value)
    is_hash = len(text) == 64 and text.isalnum()
    return text[:12] if is_hash else text[:100]


def _samples(first: Manifest, second: Manifest) -> Iterator[str]:
    ones, others = first.calibration.samples, second.calibration.samples
    # One side may name its samples, and the other only number them.
    if ones != others and first.calibration.inputs_sha256 != second.calibration.inputs_sha256:
        only = sorted(set(ones) ^ set(others))
        yield (
            f"{len(only)} calibration samples are on one side only, such as {', '.join(only[:3])}"
            if only
            else "the same calibration samples, in another order"
        )


def _decoded_inputs(first: Manifest, second: Manifest) -> Iterator[str]:
    ones, others = (
        dict(zip(it.calibration.samples, it.calibration.sample_sha256, strict=False))
        for it in (first, second)
    )
    return (
        f"{name} gives other tensors" for name, it in ones.items() if others.get(name, it) != it
    )


_Pairs = list[tuple[Artifact, Artifact]]


def _chosen_precisions(pairs: _Pairs) -> Iterator[str]:
    for one, other in pairs:
        yield from changes(one.precision, other.precision, f"{one.label} precision chosen by auto")


def _ranges(first_folder: Path, second_folder: Path, pairs: _Pairs) -> Iterator[str]:
    for one, other in pairs:
        if one.ranges_file and other.ranges_file and one.ranges_file != other.ranges_file:
            shifts = range_shifts(first_folder / one.ranges_file, second_folder / other.ranges_file)
            yield f"{one.label}: {describe_shifts(*shifts)}"


def _partitions(pairs: _Pairs) -> Iterator[str]:
    for pair in pairs:
        one, other = (
            {
                "partitions": _partitions_of(it),
                "ops on the CPU": sorted({op["op"] for op in it.cpu_ops}),
            }
            for it in pair
        )
        yield from (f"{pair[0].label} {change}" for change in changes(one, other))


def _partitions_of(artifact: Artifact) -> int | dict[str, int] | None:
    methods = artifact.pte["methods"] if artifact.pte else []
    counts = {method["name"]: len(method["delegates"]) for method in methods}
    return counts if len(counts) > 1 else artifact.partitions


def _delegates_by_name(facts: PteFacts) -> dict[str, DelegateFacts]:
    return {
        f"{method['name']}/{number}".removeprefix("forward/"): delegate
        for method in facts["methods"]
        for number, delegate in enumerate(method["delegates"])
    }


def _payloads(pairs: _Pairs) -> Iterator[str]:
    for one, other in pairs:
        if one.pte and other.pte and one.sha256 != other.sha256:
            ones, others = (_delegates_by_name(it) for it in (one.pte, other.pte))
            changed = list(changes(ones, others, f"{one.label} delegate"))
            yield from changed or [f"{one.label}: the weights or the program around the delegates"]
