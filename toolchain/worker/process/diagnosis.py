"""Turning an exception into what the user needs: its class, its errno and their own line."""

import errno
import os
import re
import resource
import traceback
from collections.abc import Iterator
from pathlib import Path

from toolchain.protocol import HOW_TO_GET_CUDA
from toolchain.protocol.events import Failure, FailureKind
from toolchain.worker.core.errors import (
    HOW_TO_DECLARE_CODE,
    BackendCrash,
    BackendFault,
    CannotExport,
    InputError,
    RecipeMismatch,
    Refused,
    lacked_memory,
)
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.process.system import how_it_ended

_MAX_LINES = 12
_OF_THE_HOST = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.EIO, errno.EAGAIN)
_LACKS_CUDA = re.compile(
    r"\blib(cu(blas|dnn|fft|file|pti|solver|sparse)|nv(rtc|shmem|JitLink)|nccl)\w*\.so"
    r"|undefined symbol: (cu[a-zA-Z]+[A-Z]|nccl|nvrtc)|No module named '(cuda|nvidia)\b"
)


class HelperDied(Exception):
    def __init__(self, pid: int, status: int) -> None:
        super().__init__(how_it_ended(status))
        self.pid, self.status = pid, status


class HelperFailed(Exception):
    """Carries a failure that another process has already described."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure["message"])
        self.failure = failure


def describe(error: BaseException, sample: str | None, work: WorkFolder) -> Failure:
    if isinstance(error, HelperFailed):
        return error.failure
    chain = list(_chain(error))
    if any(getattr(link, "errno", None) == errno.EMFILE for link in chain):
        _make_room()
    traceback.print_exception(error)
    lines = [_headline(error)]
    if len(chain) > 1:
        lines.append(f"caused by {_headline(chain[-1])}")
    frames = [frame for link in chain for frame in traceback.extract_tb(link.__traceback__)]
    own = [(file, it) for it in frames if (file := work.users_file(it.filename))]
    for file, frame in own[-1:]:
        lines.append(f"at {file}:{frame.lineno}: {frame.line}")
    if hint := _hint(chain[-1], work):
        lines.append(hint)
    return Failure(kind=_kind(chain), message=work.hidden_in("\n".join(lines)), sample=sample)


def _kind(chain: list[BaseException]) -> FailureKind:
    if isinstance(chain[0], RecipeMismatch):
        return "recipe"
    if isinstance(chain[0], CannotExport):
        return "export"
    if isinstance(chain[0], BackendCrash):
        return "crashed"
    if any(map(lacked_memory, chain)):
        return "memory"
    if any(getattr(link, "errno", None) in _OF_THE_HOST for link in chain):
        return "halted"
    return "fault" if isinstance(chain[0], BackendFault) else "error"


def _make_room() -> None:
    """Reporting errno 24 takes descriptors too."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.closerange(limit - 8, limit)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _headline(error: BaseException) -> str:
    if isinstance(error, InputError | Refused | BackendFault):
        return str(error)
    lines = str(error).strip()[:2000].splitlines()
    text = "\n".join(lines[:_MAX_LINES]) + ("\n..." if len(lines) > _MAX_LINES else "")
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        text += f" ({errno.errorcode[error.errno]})"
    return f"{type(error).__name__}: {text}"


def _hint(error: BaseException, work: WorkFolder) -> str | None:
    if isinstance(error, ImportError | OSError) and _LACKS_CUDA.search(str(error)):
        return HOW_TO_GET_CUDA
    if isinstance(error, ModuleNotFoundError):
        return f"{HOW_TO_DECLARE_CODE} List a file that no import statement names under `include`."
    if isinstance(error, FileNotFoundError) and work.users_file(
        str(Path(str(error.filename)).absolute())
    ):
        return "List the files that your code reads under `include`, or declare them as `files`."
    if getattr(error, "errno", None) == errno.EMFILE:
        return "Open a sample's files in `__getitem__`, and close them before it returns."
    return None
