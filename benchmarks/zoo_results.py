"""What the zoo has built and checked so far, and its tables."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.zoo_recipes import ARCHITECTURES, KNOWN_FAULTS, RANDOM_GRAPHS, Entry

RIGHT, REPAIRED, REFUSED = "right", "repaired", "refused with the cause named"
RAW, WRONG = "raw upstream error", "wrong but shipped"
# An error counts as explained if it names an op with its place, or a step that no file can hold.
_NAMES_A_CAUSE = re.compile(r"op at fault is|ends with|depends on the (data|size)|has no kernel")
_TITLES = {
    KNOWN_FAULTS: "Known faults",
    ARCHITECTURES: "Architectures",
    RANDOM_GRAPHS: "Random graphs",
}


@dataclass(frozen=True)
class Outcome:
    model: str
    family: str
    target: str
    verdict: str
    detail: str


@dataclass(frozen=True)
class Results:
    folder: Path

    def _build_file(self, entry: Entry) -> Path:
        return self.folder / f"{entry.name}.build.json"

    def verdicts_file(self, entry: Entry) -> Path:
        return self.folder / f"{entry.name}.verdicts.json"

    def keep_build(self, entry: Entry, built: dict) -> None:
        self._build_file(entry).write_text(json.dumps(built))

    def build_of(self, entry: Entry) -> dict:
        return _read(self._build_file(entry))

    def forget(self, entry: Entry) -> None:
        self.verdicts_file(entry).unlink(missing_ok=True)
        self._build_file(entry).unlink(missing_ok=True)

    def shipped(self, entry: Entry) -> dict[str, str]:
        """The file of each target that passed."""
        built = self.build_of(entry)
        artifacts = built["manifest"]["artifacts"] if built.get("folder") else []
        passed = (it for it in artifacts if it["status"] == "passed")
        return {it["target"]: str(Path(built["folder"], it["file"])) for it in passed}

    def awaits_its_check(self, entry: Entry) -> bool:
        return bool(self.shipped(entry)) and not self.verdicts_file(entry).exists()

    def outcomes(self, entries: list[Entry]) -> list[Outcome]:
        found = []
        for entry in entries:
            if not (built := self.build_of(entry)) or self.awaits_its_check(entry):
                continue
            verdicts, files = _read(self.verdicts_file(entry)), self.shipped(entry)
            if built["folder"]:
                judged = {
                    it["target"]: _judged(it, verdicts[files[it["target"]]])
                    if it["target"] in files
                    else _refused(it)
                    for it in built["manifest"]["artifacts"]
                }
            else:
                judged = dict.fromkeys(entry.recipe["targets"], (RAW, _short(built["error"])))
            found += [Outcome(entry.name, entry.family, name, *it) for name, it in judged.items()]
        return found


def _read(file: Path) -> dict:
    return json.loads(file.read_text()) if file.exists() else {}


def _judged(artifact: dict, checked: dict) -> tuple[str, str]:
    repairs = sorted({it["repair"] for it in artifact["repairs"]})
    verdict = WRONG if not checked["is_right"] else REPAIRED if repairs else RIGHT
    named = f" ({', '.join(repairs)})" if repairs else ""
    return verdict, f"{artifact['precision']}, {checked['found']}{named}"


def _refused(artifact: dict) -> tuple[str, str]:
    failed = [it["detail"] for it in artifact["gates"] if not it["passed"]]
    problems = "; ".join(artifact["rungs"][-1]["problems"] if artifact["rungs"] else failed)
    problems = problems or artifact["error"]
    is_named = artifact["status"] == "gate-failed" or _NAMES_A_CAUSE.search(problems)
    return REFUSED if is_named else RAW, _short(problems)


def _short(text: object) -> str:
    return " ".join(str(text).replace("|", "/").split())[:240]


def report(outcomes: list[Outcome]) -> str:
    verdicts = (RIGHT, REPAIRED, REFUSED, RAW, WRONG)
    lines = [f"| Files | {' | '.join(it.capitalize() for it in verdicts)} |", "|---" * 6 + "|"]
    groups: dict[str, Counter] = {}
    for it in outcomes:
        groups.setdefault(f"{_TITLES[it.family]}, {it.target}", Counter())[it.verdict] += 1
    lines += [
        f"| {name} | {' | '.join(str(n[it]) for it in verdicts)} |" for name, n in groups.items()
    ]
    lines += ["", "| Model | Target | Result |", "|---|---|---|"]
    for it in outcomes:
        if it.verdict not in (RIGHT, REPAIRED):
            lines.append(f"| {it.model} | {it.target} | **{it.verdict}**: {it.detail} |")
        elif it.family != RANDOM_GRAPHS:
            lines.append(f"| {it.model} | {it.target} | {it.detail} |")
    return "\n".join(lines)
