"""What a native library prints is read, and its errors still reach the log."""

import os
import re
import signal

import pytest

from toolchain.worker.process import system
from toolchain.worker.process.held_output import held_errors, log_last_words

NOISE = re.compile("info")


def test_all_but_the_noise_is_passed_on_even_after_an_error(capfd):
    with pytest.raises(KeyError), held_errors(NOISE) as lines:
        os.write(2, b"info: 12 bytes\nerror: no such op\n")
        raise KeyError
    assert lines == ["info: 12 bytes\n", "error: no such op\n"]
    assert capfd.readouterr().err == "error: no such op\n"


def test_the_last_words_outlive_a_crash(capfd):
    def crash():
        with held_errors(NOISE):
            os.write(2, b"about to die\n")
            os.kill(os.getpid(), signal.SIGKILL)

    log_last_words(os.waitpid(system.fork(crash), 0)[0])
    assert capfd.readouterr().err == "about to die\n"
