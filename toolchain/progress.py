"""How long-running work reports to whoever called it. This base class stays silent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

Update = Callable[[int, int | None], None]
"""Takes how much is done so far, and the total where it is known."""

Unit = Literal["bytes", "samples"]


class Progress:
    def note(self, text: str) -> None:
        """Tell the user one thing."""

    @contextmanager
    def step(self, label: str, unit: Unit = "samples") -> Iterator[Update]:
        """Show `label` while the block runs. Steps may overlap, from several threads."""
        yield lambda done, total: None
