"""What the script on a device left behind."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from toolchain.devices.bundle import PROPERTIES
from toolchain.devices.evaluation import Answers
from toolchain.errors import BuildError, PtebuildError, UsageError, VerificationError
from toolchain.output.interface import least_sdks
from toolchain.output.interface_tables import sdk_words
from toolchain.output.manifest import Artifact, Manifest

_LAST_LINES = 8
_TOO_OLD = "newer context binary on old SDK"
_WHAT_A_STATUS_MEANS = {10: "does not load", 11: "loads, but does not run"}


@dataclass(frozen=True)
class Latency:
    method: str
    shapes: list[list[int]]
    calls: int
    median_ms: float
    p90_ms: float


@dataclass(frozen=True)
class Measured:
    load_ms: float
    peak_memory_bytes: int
    latencies: list[Latency]


def properties_in(text: str) -> dict[str, str]:
    stated = dict(line.partition(" ")[::2] for line in text.splitlines())
    return {key: stated.get(key, "").strip() for key in PROPERTIES}


@dataclass(frozen=True)
class Results:
    folder: Path

    def properties(self) -> dict[str, str]:
        if not (self.folder / "device").is_file():
            raise UsageError(
                f"{self.folder} holds no results. Name the folder `results` that `adb pull` made."
            )
        if not (self.folder / "ended").is_file():
            raise BuildError("The run on the device did not reach its end. Run it again.")
        return properties_in(_text(self.folder / "device"))

    def has(self, artifact: Artifact) -> bool:
        return self._file(artifact, "status").is_file()

    def failure(self, artifact: Artifact, manifest: Manifest) -> PtebuildError | None:
        """Why there are no answers to judge."""
        if self._hashes(artifact)[0] != artifact.sha256:
            return VerificationError(
                f"The device ran another {artifact.file} than this output holds. Run it again."
            )
        if (status := _text(self._file(artifact, "status")).strip()) == "0":
            return None
        log = _text(self._file(artifact, "log"))
        if _TOO_OLD in log:
            return UsageError(
                f"The QNN runtime that was pushed is too old for {artifact.file}. Point --qnn at "
                f"{sdk_words(least_sdks(artifact, manifest))} or later, and ship that in the app."
            )
        meanings = {str(number): words for number, words in _WHAT_A_STATUS_MEANS.items()}
        what = meanings.get(status, f"ended the runner with status {status}")
        lines = [line for line in log.splitlines() if line.strip()][-_LAST_LINES:]
        listed = "".join(f"\n  {line[:300]}" for line in lines)
        return BuildError(
            f"On the device, {artifact.file} {what}:{listed}\nCheck that the runner was built from "
            f"ExecuTorch {manifest.toolchain.get('executorch')} or later, and see `adb logcat`."
        )

    def answers(self, artifact: Artifact) -> Answers:
        return Answers(self._file(artifact, "answers"), self._hashes(artifact)[1])

    def measured(self, artifact: Artifact) -> Measured:
        file = self._file(artifact, "measured")
        rows = [it.split()[1:] for it in _text(file).splitlines() if it.startswith("ptebuild ")]
        try:
            single = {row[0]: int(row[1]) for row in rows if row[0] != "call_ns"}
            latencies = [_latency(*row[1:]) for row in rows if row[0] == "call_ns"]
            if not latencies:
                raise ValueError("no call was timed")
            latencies.sort(key=lambda it: (it.method, sum(map(math.prod, it.shapes))))
            return Measured(round(single["load_ns"] / 1e6, 3), single["peak_kib"] * 1024, latencies)
        except (ValueError, LookupError, TypeError) as error:
            raise BuildError(
                f"{file.name} is not what ptebuild's runner prints ({type(error).__name__}: "
                f"{error}). Check --runner, and run it again."
            ) from error

    def _hashes(self, artifact: Artifact) -> tuple[str, str]:
        """Of the file and of its calls, as the device read them."""
        first, _, second = _text(self._file(artifact, "hashes")).partition("\n")
        return first[:64], second[:64]

    def _file(self, artifact: Artifact, suffix: str) -> Path:
        return self.folder / f"{artifact.file}.{suffix}"


def _latency(method: str, shapes: str, *nanoseconds: str) -> Latency:
    times = sorted(int(it) / 1e6 for it in nanoseconds)
    p90 = times[math.ceil(0.9 * len(times)) - 1]
    return Latency(method, json.loads(shapes), len(times), round(median(times), 4), round(p90, 4))


def _text(file: Path) -> str:
    return file.read_text("utf-8", "replace")
