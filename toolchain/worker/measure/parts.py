"""The parts of an output that differ in scale or in kind, such as boxes and their scores."""

from collections.abc import Sequence
from itertools import pairwise

import torch

from toolchain.protocol.jobs import Slice
from toolchain.protocol.results import OutputKindName, Part
from toolchain.worker.graph.joins import holds_integers
from toolchain.worker.graph.origins import Origins
from toolchain.worker.graph.output_kinds import kind_of
from toolchain.worker.measure.scales import Scales

_GAP_BETWEEN_OPS = 4  # the graph shows that these are different things, so less will do
_GAP_BETWEEN_VALUES = 8


def parts_by_origin(origins: Origins) -> list[Part]:
    """Ops of one kind and scale form one part. Constants are in none."""
    by_kind: dict[OutputKindName, list[tuple[float, int]]] = {}
    for number in origins.numbers.unique().tolist():
        if 0 <= number < len(origins.ops) and (op := origins.ops[number]) is not None:
            peak = float(origins.values[origins.numbers == number].nan_to_num(0, 0, 0).abs().max())
            kind = "ids" if holds_integers(op) else kind_of(op).name
            by_kind.setdefault(kind, []).append((peak, number))
    groups: list[tuple[OutputKindName, list[int]]] = []
    for kind, ops in by_kind.items():
        ops.sort(reverse=True)
        groups.append((kind, [ops[0][1]]))
        for (larger, _), (peak, number) in pairwise(ops):
            if kind == "values" and peak and larger >= _GAP_BETWEEN_OPS * peak:
                groups.append((kind, []))
            groups[-1][1].append(number)
    masks = [(kind, torch.isin(origins.numbers, torch.tensor(it))) for kind, it in groups]
    return [_part(mask, kind, n) for n, (kind, mask) in enumerate(masks, 1) if not mask.all()]


def parts_by_value(scales: Scales, shape: Sequence[int], known: Sequence[Part]) -> list[Part]:
    """Those that the graph does not show, as where one layer gives them all."""
    found: list[Part] = []
    for axis, groups in scales.parts(_GAP_BETWEEN_VALUES).items():
        for places in groups:
            form = [size if n == axis else 1 for n, size in enumerate(shape)]
            mask = torch.isin(torch.arange(shape[axis]), torch.tensor(places)).view(form)
            part = _part(mask, "values", len(known) + len(found) + 1)
            if not known or any(_lies_inside(part, it) for it in known):
                found.append(part)
    return found


def _lies_inside(part: Part, known: Part) -> bool:
    """Scores that the graph shows need no further cutting: most classes are rare."""
    is_alike = all(part[it] == known[it] for it in ("axis", "sizes", "kind"))
    return is_alike and set(part["places"]) < set(known["places"])


def _part(mask: torch.Tensor, kind: OutputKindName, number: int) -> Part:
    axes = [it for it in range(mask.dim()) if (mask != mask.narrow(it, 0, 1)).any()]
    first, last = axes[0], axes[-1]
    along = mask[(0,) * first][(..., *(0,) * (mask.dim() - 1 - last))]
    places = along.flatten().nonzero().flatten().tolist()
    steps = {after - before for before, after in pairwise(places)}
    name = f"part {number}"
    if first == last and len(steps) <= 1:
        step = "" if steps <= {1} else f":{min(steps)}"
        name = ":, " * first + f"{places[0]}:{places[-1] + 1}{step}"
    return Part(name=name, kind=kind, axis=first, sizes=list(along.shape), places=places)


def cut_out(tensor: torch.Tensor, part: Part) -> torch.Tensor | None:
    """None where the tensor has other sizes than the part was found at."""
    first, end = part["axis"], part["axis"] + len(part["sizes"])
    if list(tensor.shape[first:end]) != part["sizes"]:
        return None
    return tensor.flatten(first, end - 1).index_select(first, torch.tensor(part["places"]))


def is_the_slice(part: Part, piece: Slice, rank: int) -> bool:
    places = range(part["sizes"][0])[piece["start"] : piece["stop"]]
    is_its_axis = len(part["sizes"]) == 1 and piece["axis"] % rank == part["axis"]
    return is_its_axis and list(places) == part["places"]
