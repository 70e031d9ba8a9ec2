"""Checking an output folder against its own record, without torch or Docker."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from toolchain.clutter import is_clutter
from toolchain.errors import UsageError, VerificationError
from toolchain.output.folder import SUMS_FILE
from toolchain.output.interface import INTERFACE_FILE
from toolchain.output.manifest import (
    ASSETS_FOLDER,
    MANIFEST_FILE,
    RECIPE_FOLDER,
    Manifest,
    read_manifest,
)
from toolchain.output.provenance import (
    BOUND_MANIFEST,
    PROVENANCE_FILE,
    manifest_digest,
    statement,
    statement_facts,
)
from toolchain.output.report import REPORT_FILE
from toolchain.output.sbom import SBOM_FILE, bill, bill_facts
from toolchain.recipe.lock import Lock, read_lock
from toolchain.store.hashing import sha256_of

_SUMS_LINE = re.compile(r"([0-9a-f]{64}) [ *](.+)")
_MOST_FACTS = 6

_Facts = Callable[[Any], Iterable[tuple[object, ...]]]


def verify_folder(folder: Path, *, may_have_failed: bool = False) -> Manifest:
    try:
        manifest = read_manifest(folder)
        problems = _problems(folder, manifest)
    except OSError as error:
        raise VerificationError(
            f"{folder} cannot be read ({type(error).__name__}: {error})."
        ) from error
    failed = [] if may_have_failed else [it for it in manifest.artifacts if it.status != "passed"]
    problems += [f"{it.file} did not pass its build ({it.status})" for it in failed]
    if problems:
        listed = "".join(f"\n  {problem}" for problem in dict.fromkeys(problems))
        raise VerificationError(
            f"{folder} does not match its record:{listed}\nGet a fresh copy, or build it again."
        )
    return manifest


def _problems(folder: Path, manifest: Manifest) -> list[str]:
    found = {
        path.relative_to(folder).as_posix(): sha256_of(path)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(map(is_clutter, path.relative_to(folder).parts))
    }
    problems = _against_sums(folder, found) + _against_manifest(folder, manifest, found)
    return problems + (_against_provenance(folder, manifest, found) if manifest.passed else [])


def _against_sums(folder: Path, found: dict[str, str]) -> list[str]:
    if SUMS_FILE not in found:
        return [f"{SUMS_FILE} is missing"]
    lines = (folder / SUMS_FILE).read_text("utf-8", "replace").splitlines()
    matches = [_SUMS_LINE.fullmatch(line) for line in lines]
    listed = {match[2]: match[1] for match in matches if match}
    problems = [] if all(matches) else [f"{SUMS_FILE} has a damaged line"]
    problems += _compare(listed, found, SUMS_FILE)
    extra = (name for name in found if name not in listed and name != SUMS_FILE)
    return problems + [f"{name} is not listed in {SUMS_FILE}" for name in extra]


def _against_manifest(folder: Path, manifest: Manifest, found: dict[str, str]) -> list[str]:
    expected = {f"{RECIPE_FOLDER}/{name}": it for name, it in manifest.recipe_files.items()}
    expected |= {f"{ASSETS_FOLDER}/{name}": it for name, it in manifest.assets.items()}
    problems = []
    for artifact in manifest.artifacts:
        if artifact.status != "passed":
            continue
        expected[artifact.file] = str(artifact.sha256)
        expected |= artifact.stage_files
        if artifact.file in found and (folder / artifact.file).stat().st_size != artifact.bytes:
            problems.append(f"{artifact.file} does not have the size that {MANIFEST_FILE} states")
    return problems + _compare(expected, found, MANIFEST_FILE)


def _against_provenance(folder: Path, manifest: Manifest, found: dict[str, str]) -> list[str]:
    needed = (manifest.lock_file, PROVENANCE_FILE, SBOM_FILE, REPORT_FILE)
    if missing := [f"{name} is missing" for name in needed if name not in found]:
        return missing
    try:
        lock = read_lock(folder / manifest.lock_file, Lock)
    except (UsageError, RecursionError) as error:
        return [_damaged(manifest.lock_file, error.__cause__ or error)]
    try:
        bound = manifest_digest(json.loads((folder / MANIFEST_FILE).read_bytes()))
    except ValueError as error:
        return [_damaged(MANIFEST_FILE, error)]
    derived = found.keys() & {SBOM_FILE, REPORT_FILE, INTERFACE_FILE}  # 0.1.0 wrote no interface
    byproducts = {BOUND_MANIFEST: bound} | {name: found[name] for name in derived}
    return [
        *_untrue(folder / PROVENANCE_FILE, statement_facts, statement(manifest, lock, byproducts)),
        *_untrue(folder / SBOM_FILE, bill_facts, bill(manifest, lock, bound)),
    ]


def _untrue(file: Path, facts_of: _Facts, true: object) -> list[str]:
    """Compares facts only: another release may order, lay out and annotate them differently."""

    def facts(document: object) -> Counter[str]:
        return Counter(
            " ".join(
                [str(kind), *(json.dumps(it, sort_keys=True) for it in rest if it is not None)]
            )
            for kind, *rest in facts_of(document)
        )

    try:
        stated = facts(json.loads(file.read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        return [_damaged(file.name, error)]
    expected = facts(true)
    problems = [f"{file.name} wrongly states the {it}" for it in stated - expected]
    problems += [f"{file.name} lacks the {it}" for it in expected - stated]
    if (more := len(problems) - _MOST_FACTS) > 0:
        return [*problems[:_MOST_FACTS], f"{file.name} has {more} more such faults"]
    return problems


def _damaged(name: str, error: BaseException) -> str:
    reason = str(error).partition("\n")[0]
    return f"{name} is damaged, or from a newer ptebuild ({type(error).__name__}: {reason})"


def _compare(expected: dict[str, str], found: dict[str, str], stated_in: str) -> list[str]:
    return [
        f"{name} has sha256 {found[name]}, and {stated_in} says {sha256}"
        if name in found
        else f"{name} is missing"
        for name, sha256 in expected.items()
        if found.get(name) != sha256
    ]
