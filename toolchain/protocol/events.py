"""How the worker is started and given tasks, and what it says about them."""

from typing import Literal, NotRequired, TypedDict

from toolchain.protocol.jobs import Job, StageName

FailureKind = Literal[
    "recipe",  # it names something that is not there
    "export",  # no precision can hold the model
    "error",  # the model or the data is wrong in another way
    "fault",  # the backend failed, as it would on any host
    "memory",
    "crashed",
    "halted",  # by a timeout, a kill or a full disk
]


class Limits(TypedDict):
    open_files: int
    memory: int
    stage_timeout: float
    stall_timeout: float


class Settings(TypedDict):
    """The worker's one argument."""

    limits: Limits
    modules: list[str]  # to import once, ahead of the tasks that use them


class Task(TypedDict):
    id: int
    stage: StageName
    label: str
    job: Job
    out: str
    processes: int


class Failure(TypedDict):
    kind: FailureKind
    message: str
    sample: NotRequired[str | None]


class Usage(TypedDict):
    seconds: float
    peak_open_files: int
    peak_memory_bytes: int
    warnings: list[str]


class Event(TypedDict):
    """`progress` any number of times, then `finished` once."""

    task: int
    kind: Literal["progress", "finished"]
    done: NotRequired[int]
    total: NotRequired[int]
    usage: NotRequired[Usage]
    failure: NotRequired[Failure | None]
