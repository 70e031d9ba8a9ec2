"""One device, through the user's own adb."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from toolchain.errors import BuildError, UsageError

_SECONDS_FOR_A_REPLY = 120.0
_SLOWEST_BYTES_A_SECOND = 200_000
_END = "ptebuild: that is all"  # adb can exit with 0 when the connection drops
_WHAT_TO_DO = {
    "unauthorized": "Unlock it, and accept the question about USB debugging on its screen",
    "authorizing": "Unlock it, and accept the question about USB debugging on its screen",
    "offline": "Plug it in again, or run `adb reconnect offline`",
    "no permissions": "Give your user access to its USB port, as with a udev rule for Android",
}


@dataclass(frozen=True)
class Device:
    serial: str

    def shell(self, script: str, seconds: float = _SECONDS_FOR_A_REPLY) -> str:
        """The script's output. Whatever it holds of users' text has to be quoted."""
        said = self._checked(seconds, "shell", "-n", f"set -e; {script}; echo {shlex.quote(_END)}")
        if not said.rstrip().endswith(_END):
            raise self._failure("shell", said)
        return said.rpartition(_END)[0]

    def push(self, file: Path, place: str) -> None:
        seconds = _SECONDS_FOR_A_REPLY + file.stat().st_size / _SLOWEST_BYTES_A_SECOND
        self._checked(seconds, "push", str(file.resolve()), place)

    def pull(self, place: str, folder: Path, seconds: float) -> None:
        self._checked(seconds, "pull", place, str(folder))

    def is_ready(self) -> bool:
        return _states().get(self.serial) == "device"

    def _checked(self, seconds: float, *arguments: str) -> str:
        done = _adb(seconds, "-s", self.serial, *arguments)
        if done.returncode:
            raise self._failure(arguments[0], done.stdout)
        return done.stdout

    def _failure(self, command: str, said: str) -> BuildError:
        if not self.is_ready():
            return BuildError(
                f"The connection to {self.serial} was lost during `adb {command}`, so nothing was "
                "judged. Check the cable, and run this again. That also removes the samples that "
                "may be left on the device."
            )
        return BuildError(
            f"`adb {command}` failed on {self.serial}:\n{said.strip()[-2000:]}\nCheck its cable, "
            "and that it has free storage."
        )


def find_device(serial: str | None) -> Device:
    states, serial = _states(), serial or os.environ.get("ANDROID_SERIAL")
    listed = ", ".join(f"{name} ({state})" for name, state in states.items())
    if not states:
        raise UsageError(
            "adb sees no device. Plug one in and turn on USB debugging in its developer options. "
            "If the device is at another computer, use --bundle."
        )
    if not serial and len(states) > 1:
        raise UsageError(f"adb sees several devices: {listed}. Choose one with --serial.")
    if (serial := serial or next(iter(states))) not in states:
        raise UsageError(f"adb sees no device {serial}, only {listed}. Correct --serial.")
    if (state := states[serial]) != "device":
        advice = _WHAT_TO_DO.get(state, "Start Android on it")
        raise UsageError(f"The device {serial} is not ready; adb says: {state}. {advice}.")
    return Device(serial)


def _states() -> dict[str, str]:
    if (done := _adb(_SECONDS_FOR_A_REPLY, "devices")).returncode:
        raise BuildError(f"`adb devices` failed:\n{done.stdout.strip()}\nRun it yourself to see.")
    rows = (line.split("\t", 1) for line in done.stdout.splitlines() if "\t" in line)
    return {serial: state.partition(" (")[0].partition(";")[0].strip() for serial, state in rows}


def _adb(seconds: float, *arguments: str) -> subprocess.CompletedProcess[str]:
    if not (program := shutil.which("adb")):
        raise UsageError(
            "There is no adb on the PATH, so no device can be reached. Install Android's platform "
            "tools. If the device is at another computer, use --bundle."
        )
    try:
        return subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise BuildError(
            f"adb has not answered for {seconds:.0f} s. Check the device and its connection. If "
            "the model needs longer, raise `limits.stage_timeout`, and build again."
        ) from error
