"""What a task knows of its model, wherever the model came from."""

from typing import Any


class Task:
    """This one serves any module whose answers are judged as they are."""

    token_outputs: tuple[str, ...] = ()
    """Those that score the next token. A model with any keeps a KV cache.

    No call reads a part of the cache that the same sequence has not written. So the cache needs
    neither an initial value nor a reset, and stays a buffer that is written in place.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def constants(self) -> dict[str, Any]:
        """Further methods of the file, which return these values."""
        return {}

    def check(self) -> None:
        """Raises if the model does not do the task as it should."""

    def text_of(self, result: Any) -> str | None:
        return result if isinstance(result, str) else None

    def words_in(self, text: str) -> list[str] | None:
        """Where the model has its own way of comparing words."""
        return None
