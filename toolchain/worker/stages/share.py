"""Lower again, with one copy of the weights for all methods."""

from toolchain.worker.stages.lower import run

__all__ = ["run"]
