"""The manifest's `run`: all that may differ between two builds of one recipe."""

from typing import NotRequired

from typing_extensions import TypedDict


class StageRun(TypedDict):
    stage: str
    label: str
    cached: bool
    seconds: NotRequired[float]
    peak_open_files: NotRequired[int]
    peak_memory_bytes: NotRequired[int]


class Run(TypedDict, total=False):
    """A merged output has only the peaks, a few settings and `shards`."""

    executor: str | None
    not_isolated: list[str]
    engine: str
    image: str
    open_files_limit: int | None
    peak_open_files: int
    peak_memory_bytes: int
    jobs: int
    started: str
    seconds: float
    kernel: str
    stages: list[StageRun]
    warnings: list[str]
    # Only 0.1.0 and 0.2.0 wrote these two.
    source_paths: dict[str, str] | None
    log: str
    shards: "list[Run]"
