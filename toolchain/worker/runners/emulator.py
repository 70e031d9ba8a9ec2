"""Qualcomm's emulator, held to one core during each call.

Its work is serial, and its dozen idle threads spin on every other core that they may use. Two
copies on two cores then take over twice as long as one.
"""

import ctypes
import os
import time
from contextlib import suppress
from pathlib import Path

import torch

from toolchain.worker.core.calls import Call
from toolchain.worker.runners.host import HostRunner

_NAP = 1e-4  # seconds


class EmulatorRunner(HostRunner):
    def answer(self, call: Call) -> list[torch.Tensor]:
        allowed = os.sched_getaffinity(0)
        time.sleep(_NAP)  # the kernel wakes it on an idle core, whatever else runs on this host
        _confine_threads({ctypes.CDLL(None).sched_getcpu()} & allowed or allowed)
        try:
            return super().answer(call)
        finally:
            _confine_threads(allowed)


def _confine_threads(cores: set[int]) -> None:
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)
