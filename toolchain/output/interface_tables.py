"""The interface, as the report shows it."""

import json
from collections.abc import Iterator

from toolchain.catalog.backends import sdks
from toolchain.output.interface import File, Interface, Runtime, Tensor
from toolchain.output.tables import Cell, Table, table

_MOST_LABELS = 20


def sdk_words(least: dict[str, str]) -> str:
    return ", ".join(f"{sdks()[name].title} {version}" for name, version in least.items())


def input_table(interface: Interface) -> Table:
    rows: list[list[object]] = [
        [Cell(key, "code"), value if isinstance(value, str) else json.dumps(value)]
        for part in (interface["preprocessing"], interface["decoding"])
        for key, value in (part or {}).items()
    ]
    if labels := interface["labels"]:
        more = f", and {len(labels) - _MOST_LABELS} more" if len(labels) > _MOST_LABELS else ""
        rows.append([Cell("labels", "code"), ", ".join(labels[:_MOST_LABELS]) + more])
    return table("Preprocessing, decoding and labels" if rows else "", "Key|Value", rows)


def method_table(file: File, partitions: dict[str, int]) -> Table:
    rows = []
    for name, method in file["methods"].items():
        listed = (map(_tensor, method["inputs"]), map(_tensor, method["outputs"]), method["state"])
        cells = (Cell("\n".join(it) or None, "code") for it in listed)
        rows.append([Cell(name, "code"), *cells, partitions.get(name)])
    columns = "Method|Inputs|Outputs|State|>Partitions"
    return table("Methods", columns, rows, " ".join(_needs(file["runtime"])))


def _needs(runtime: Runtime) -> Iterator[str]:
    if runtime["libraries"]:
        yield f"The app has to link {', '.join(runtime['libraries'])}."
    if runtime["sdks"]:
        yield f"It needs the runtime of {sdk_words(runtime['sdks'])} or later."


def _tensor(tensor: Tensor) -> str:
    varying = tensor.get("dynamic", {})
    shape = (
        " to ".join(map(str, varying.get(str(axis), [size])))
        for axis, size in enumerate(tensor["shape"] or [])
    )
    bound = " at most" if tensor.get("varies") else ""
    return f"{tensor['name']}: {tensor['dtype']} [{', '.join(shape)}]{bound}"
