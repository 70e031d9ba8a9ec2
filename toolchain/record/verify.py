"""Checking an output folder against its own record, without torch or Docker."""

import re
from pathlib import Path

from toolchain.errors import VerificationError
from toolchain.record.manifest import MANIFEST_FILE, RECIPE_FOLDER, Manifest, read_manifest
from toolchain.record.output import SUMS_FILE
from toolchain.sources.hashing import is_clutter, sha256_of

_SUMS_LINE = re.compile(r"([0-9a-f]{64}) [ *](.+)")


def verify_folder(folder: Path) -> Manifest:
    manifest = read_manifest(folder)
    found = {
        path.relative_to(folder).as_posix(): sha256_of(path)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(map(is_clutter, path.relative_to(folder).parts))
    }
    problems = _against_sums(folder, found) + _against_manifest(folder, manifest, found)
    problems += [
        f"{artifact.file} did not pass its build ({artifact.status})"
        for artifact in manifest.artifacts
        if artifact.status != "passed"
    ]
    if problems:
        listed = "".join(f"\n  {problem}" for problem in dict.fromkeys(problems))
        raise VerificationError(
            f"{folder} does not match its record:{listed}\nGet a fresh copy, or build it again."
        )
    return manifest


def _against_sums(folder: Path, found: dict[str, str]) -> list[str]:
    if SUMS_FILE not in found:
        return [f"{SUMS_FILE} is missing"]
    lines = (folder / SUMS_FILE).read_text("utf-8", "replace").splitlines()
    matches = [_SUMS_LINE.fullmatch(line) for line in lines]
    listed = {match[2]: match[1] for match in matches if match}
    problems = [f"{SUMS_FILE} has a damaged line"] * (not all(matches))
    problems += _compare(listed, found, SUMS_FILE)
    extra = (name for name in found if name not in listed and name != SUMS_FILE)
    return problems + [f"{name} is not listed in {SUMS_FILE}" for name in extra]


def _against_manifest(folder: Path, manifest: Manifest, found: dict[str, str]) -> list[str]:
    expected = {f"{RECIPE_FOLDER}/{name}": it for name, it in manifest.recipe_files.items()}
    problems = []
    for artifact in manifest.artifacts:
        if artifact.status != "passed":
            continue
        expected[artifact.file] = str(artifact.sha256)
        if artifact.ranges_file:
            expected[artifact.ranges_file] = artifact.stages["calibrate"]
        if artifact.file in found and (folder / artifact.file).stat().st_size != artifact.bytes:
            problems.append(f"{artifact.file} does not have the size that {MANIFEST_FILE} states")
    return problems + _compare(expected, found, MANIFEST_FILE)


def _compare(expected: dict[str, str], found: dict[str, str], stated_in: str) -> list[str]:
    return [
        f"{name} has sha256 {found[name]}, and {stated_in} says {sha256}"
        if name in found
        else f"{name} is missing"
        for name, sha256 in expected.items()
        if found.get(name) != sha256
    ]
