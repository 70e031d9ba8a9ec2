"""What to tell the user when a download or an archive cannot be stored."""

import errno
from pathlib import Path

_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


def disk_problem(error: OSError, folder: Path) -> str:
    if error.errno in _FULL:
        return (
            f"the disk that holds {folder} is full ({error.strerror}). "
            "Free some space, or set PTEBUILD_CACHE_DIR to a larger disk, and run again."
        )
    return (
        f"{type(error).__name__}: {error}. "
        f"Check that {folder} is writable, or set PTEBUILD_CACHE_DIR to a folder that is."
    )
