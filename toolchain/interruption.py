"""What Ctrl-C and SIGTERM do to the process."""

import signal
import sys
from types import FrameType
from typing import Any

from toolchain.errors import INTERRUPTED, TERMINATED

_SIGNALS = {signal.SIGINT: INTERRUPTED, signal.SIGTERM: TERMINATED}


class Interruption:
    """Unwinds, so that every container, process and temporary file is removed on the way."""

    def __init__(self) -> None:
        self.status: int | None = None
        self._report_unraisable = sys.unraisablehook
        for number in _SIGNALS:
            signal.signal(number, self._stop)
        sys.unraisablehook = self._stop_again

    def ignore_more(self) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def _stop(self, number: int, frame: FrameType | None) -> None:
        self.ignore_more()
        self.status = self.status or _SIGNALS[signal.Signals(number)]
        sys.exit(self.status)

    def _stop_again(self, unraisable: Any) -> None:
        """Python drops an exception that is raised inside a finalizer."""
        if not (self.status and unraisable.exc_type is SystemExit):
            self._report_unraisable(unraisable)
            return
        signal.signal(signal.SIGALRM, self._stop)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
