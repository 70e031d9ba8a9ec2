"""The command line: parse, call, print. Nothing else prints or exits."""

import sys

from toolchain.interruption import Interruption


def main() -> None:
    interruption = Interruption()
    try:
        from toolchain.cli.commands import run

        status = run(is_interrupted=lambda: interruption.status is not None)
        interruption.ignore_more()
    except BaseException:
        # An interrupt can land anywhere, and then comes out as whatever that code makes of it.
        if interruption.status is None:
            raise
    sys.exit(interruption.status or status)
