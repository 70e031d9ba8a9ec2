"""transformers maps a checkpoint, which then stays in memory until its last weight is loaded."""

from typing import Any

import safetensors
from transformers import modeling_utils


def _opened_for_reading(*arguments: Any, **options: Any) -> Any:
    opened = safetensors.safe_open(*arguments, **options | {"backend": "pread"})
    shapes = (opened.get_slice(it).get_shape() for it in opened.keys())  # noqa: SIM118
    is_readable = all(map(all, shapes))  # it fails on a slice of an empty tensor
    return opened if is_readable else safetensors.safe_open(*arguments, **options)


def apply() -> None:
    modeling_utils.safe_open = _opened_for_reading
