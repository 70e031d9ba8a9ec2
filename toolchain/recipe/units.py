"""Sizes and durations as people write them."""

import re
from decimal import Decimal

_NUMBER_AND_UNIT = re.compile(r"(\d{1,18}(?:\.\d{1,9})?)\s*([a-zA-Z]*)")
_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{binary}b": base**power
    for power, prefix in enumerate("kmgt", start=1)
    for binary, base in (("", 1000), ("i", 1024))
}
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def _scaled(value: object, units: dict[str, int], example: str) -> Decimal:
    match = _NUMBER_AND_UNIT.fullmatch(str(value).strip())
    if not match or match[2].lower() not in units:
        raise ValueError(f"cannot read {value!r}; write it like {example}")
    return Decimal(match[1]) * units[match[2].lower()]


def parse_size(value: object) -> int:
    return int(_scaled(value, _BYTES, "70MB, 1.5GiB or a number of bytes"))


def parse_duration(value: object) -> float:
    return float(_scaled(value, _SECONDS, "90s, 30m or 2h"))


def format_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(size) >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"
