"""Tells a damaged sample from a failure of the machine."""

from collections.abc import Iterator
from contextlib import contextmanager

from toolchain.worker.core.errors import InputError


@contextmanager
def decoding(name: str, advice: str) -> Iterator[None]:
    """Names the file when its decoder fails. Decoders raise nearly any class on bad bytes."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{name}: cannot be read ({cause}). {advice}") from error
