"""transformers maps a checkpoint, which then stays in memory until its last weight is loaded."""

from typing import Any

import safetensors
from transformers import modeling_utils


def _opened_for_reading(*arguments: Any, **options: Any) -> Any:
    return safetensors.safe_open(*arguments, **options | {"backend": "pread"})


def apply() -> None:
    modeling_utils.safe_open = _opened_for_reading
