"""What the tasks that write tokens share."""

from typing import Any

from toolchain.worker.core.errors import CannotExport
from toolchain.worker.measure.closeness import sqnr_db
from toolchain.worker.models.task import Task

_FAITHFUL_DB = 60.0


class TokenTask(Task):
    @property
    def constants(self) -> dict[str, Any]:
        return dict(self.model.constants)

    def check(self) -> None:
        """That a KV cache changes none of the answers of transformers' own model."""
        wanted, got = self.model.without_and_with_a_cache()
        if not sqnr_db(wanted, got) >= _FAITHFUL_DB:
            why = "with a KV cache it gives other answers than without"
            raise unsupported(self.model.hub.config.model_type, why)


def unsupported(architecture: str, why: str) -> CannotExport:
    return CannotExport(
        f"the architecture {architecture} is not supported for this task: {why}. Write its methods "
        "yourself, with a `model.factory` and a `model.driver`."
    )
