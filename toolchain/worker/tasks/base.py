"""What the tasks that write tokens share."""

from collections.abc import Mapping
from typing import Any

import torch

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


def written_greedily(model: Any, encoded: Mapping[str, torch.Tensor]) -> list[int]:
    """Always takes the likeliest token, as transformers does with one beam."""
    tokens = model.get_prompt_ids()[:]
    prompt, constants = len(tokens), vars(model)
    never, not_first = (
        constants.get(name, list)() for name in ("get_suppressed_ids", "get_suppressed_first_ids")
    )
    for position in range(model.get_max_context_len()):
        token = torch.tensor([[tokens[position]]])
        scores = model.decode(token, torch.tensor([position]), **encoded)["logits"].flatten()
        if position >= prompt - 1:
            barred = [*never, *(not_first if position == prompt - 1 else [])]
            scores[[it for it in barred if it < len(scores)]] = -torch.inf
            if (best := int(scores.argmax())) in model.get_eos_ids():
                break
            tokens.append(best)
    return tokens[prompt:]
