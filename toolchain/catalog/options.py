"""A key of a recipe that belongs to a task, a backend or a pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Option:
    name: str
    kind: Any  # its type
    default: Any
    description: str
    limits: Mapping[str, float] = field(default_factory=dict)  # ge, le and multiple_of
    choices: tuple[str, ...] = ()
    elsewhere: str | None = None  # why any other backend refuses it; they ignore it otherwise
