"""Failures that the worker can explain itself."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

DOES_NOT_LOAD = "the file does not load"
DOES_NOT_RUN = "the file loads, but does not run"
HOW_TO_DECLARE_CODE = (
    "Name a folder of your own code under `python_path`, as in `python_path: [../src]`, or add a "
    "published package to `toolchain.packages`."
)
# How torch, C++ and ExecuTorch's runtime say it.
_NO_MEMORY = re.compile(r"can't allocate memory|bad_alloc|[Oo]ut of memory|error:? 0x21\b")


class InputError(Exception):
    """The model or the data is unusable. The message names the cause and the next step."""


class RecipeMismatch(InputError):
    """The recipe names something that the model or the data does not have."""


class CannotExport(InputError):
    """No file can hold the model, at any precision."""


class BackendFault(Exception):
    """A quantizer, compiler or runtime threw, and would on any host. Its error is the cause."""


class BackendCrash(InputError):
    """It might not on another host, so nothing may be concluded from it."""


class Refused(BaseException):
    """Not an Exception, so that a library's retries and fallbacks do not swallow it."""


def lacked_memory(error: BaseException) -> bool:
    is_enomem = getattr(error, "errno", None) == errno.ENOMEM
    return isinstance(error, MemoryError) or is_enomem or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def backend_faults(what: str = "the backend cannot compile the model") -> Iterator[None]:
    try:
        yield
    except (InputError, BackendFault, OSError, MemoryError):
        raise
    except Exception as error:
        raise BackendFault(what) from error
