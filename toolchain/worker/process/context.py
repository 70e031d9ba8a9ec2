"""What a stage is given besides its job."""

from dataclasses import dataclass
from pathlib import Path

from toolchain.protocol.events import Limits
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.process.messages import Messenger


@dataclass(frozen=True, kw_only=True)
class Context:
    work: WorkFolder
    out: Path
    processes: int
    messenger: Messenger
    limits: Limits
