"""To make an observer, torchao copies its specification deeply, twice, and drops its constructor.

That of QNN's concat observer holds the whole graph. All the other fields are immutable.
"""

from dataclasses import fields
from typing import Any

from torchao.quantization.pt2e import prepare


def _fields_of(specification: Any) -> dict[str, Any]:
    return {it.name: getattr(specification, it.name) for it in fields(specification)}


def apply() -> None:
    prepare._get_observer_kwargs = _fields_of
