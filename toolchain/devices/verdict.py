"""What a check on a device found. It holds figures, and no sample."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from toolchain.devices.evaluation import Judgement
from toolchain.devices.results import Measured
from toolchain.devices.token_rates import TokenRates
from toolchain.errors import GateError, PtebuildError, VerificationError
from toolchain.output.manifest import Artifact, GateResult
from toolchain.store.cache import write_whole

Status = Literal["passed", "wrong", "error", "too slow"]
_WORST_FIRST: tuple[Status, ...] = ("wrong", "error", "too slow")


@dataclass(frozen=True)
class Checked:
    """One file."""

    built: Artifact
    status: Status
    error: PtebuildError | None = None
    judged: Artifact | None = None  # with the device's figures in place of the host's
    measured: Measured | None = None
    gates: list[GateResult] = field(default_factory=list)
    tokens_per_second: TokenRates | None = None

    def as_json(self) -> dict[str, Any]:
        accuracy = self.judged and self.judged.evaluation
        return {
            **self.built.model_dump(include={"file", "target", "soc", "sha256"}),
            "status": self.status,
            "error": self.error and str(self.error),
            "sqnr_db": self.judged and self.judged.sqnr_db,
            "sqnr_db_in_the_build": self.built.sqnr_db,
            "accuracy": accuracy["pte"] if accuracy else None,
            "gates": [it.model_dump() for it in self.gates],
            **(asdict(self.measured) if self.measured else {}),
            "tokens_per_second": self.tokens_per_second and asdict(self.tokens_per_second),
        }


def checked(
    built: Artifact, judgement: Judgement, measured: Measured, most_ms: float | None
) -> Checked:
    accuracy, gates = judgement.accuracy, list(judgement.gates)
    assert accuracy["pte"]
    if judgement.has_no_metric:
        accuracy["pte"] |= {"metrics": {}, "reference_metrics": {}, "scored_samples": 0}
    judged = built.model_copy(
        update={"evaluation": accuracy, "sqnr_db": accuracy["pte"]["sqnr_db"]}
    )
    wrong = "".join(f"\n  {it.gate}: {it.detail}" for it in gates if not it.passed)
    if most_ms is not None:
        gates.append(_latency_gate(measured, most_ms))
    if wrong:
        error: PtebuildError = VerificationError(
            f"{built.file} gives wrong answers on this device:{wrong}\nDo not ship it for this "
            "device. Try another precision, or the runtime of the version that compiled it."
        )
        return Checked(built, "wrong", error, judged, measured, gates)
    if most_ms is not None and not gates[-1].passed:
        error = GateError(f"{built.file} is too slow on this device: {gates[-1].detail}.")
        return Checked(built, "too slow", error, judged, measured, gates)
    return Checked(built, "passed", None, judged, measured, gates)


def _latency_gate(measured: Measured, most_ms: float) -> GateResult:
    worst = max(measured.latencies, key=lambda it: it.p90_ms)
    detail = (
        f"the 90th percentile of {worst.method} is {worst.p90_ms:g} ms, and the most is "
        f"{most_ms:g} ms"
    )
    return GateResult(gate="max_latency", passed=worst.p90_ms <= most_ms, detail=detail)


@dataclass(frozen=True)
class Verdict:
    name: str
    device: dict[str, str]
    files: list[Checked]

    @property
    def error(self) -> PtebuildError | None:
        """Of the worst kind, with the message of each."""
        errors = [it.error for kind in _WORST_FIRST for it in self.files if it.status == kind]
        found = [it for it in errors if it]
        return type(found[0])("\n".join(map(str, found))) if found else None

    def as_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "name": self.name,
            "passed": not self.error,
            "device": self.device,
            "files": [it.as_json() for it in self.files],
        }

    def save_beside(self, output: Path) -> Path:
        words = re.findall(r"[A-Za-z0-9]+", f"{self.device['model']} {self.device['soc']}")
        folder, device = output.resolve(), "-".join(words)[:80] or "unknown"
        file = folder.with_name(f"{folder.name}.device-{device}.json")
        write_whole(file, json.dumps(self.as_json(), indent=2) + "\n")
        return file
