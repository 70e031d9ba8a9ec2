"""The folder that the host lays out for a build, and the worker's own places in it."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class WorkFolder:
    root: Path

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    @property
    def stacks(self) -> Path:
        return self.root / "stacks"

    def task_file(self, task: int) -> Path:
        return self.root / "tasks" / str(task) / "task.json"

    def ending_file(self, task: int) -> Path:
        return self.task_file(task).with_name("ending.json")

    def users_file(self, path: str) -> str | None:
        """The name that the user knows a copy of their code by."""
        match = re.fullmatch(rf"{re.escape(str(self.root))}/code/\w+/(.+)", path)
        return match[1] if match else None

    def hidden_in(self, text: str) -> str:
        """`text` with the user's files under their own names."""
        return re.sub(rf"{re.escape(str(self.root))}/(code|inputs)/\w+/", "", text)
