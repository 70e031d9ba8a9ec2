"""The parts of all a model's outputs, from its graph and from its answers."""

from collections.abc import Iterable, Mapping
from typing import Any

from toolchain.protocol.jobs import Traced
from toolchain.protocol.results import Part
from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.origins import origins_of
from toolchain.worker.graph.program import Methods
from toolchain.worker.measure.parts import parts_by_origin, parts_by_value
from toolchain.worker.measure.scales import Scales, profile_of
from toolchain.worker.measure.views import Views
from toolchain.worker.models.task import PLAINLY


def parts_of(
    methods: Methods, traced: Traced, onednn: bool, samples: Iterable[Mapping[str, Any]]
) -> dict[str, list[Part]]:
    parts = {
        qualified(method, name): parts_by_origin(origins)
        for method, program in methods.items()
        for name, origins in origins_of(program, onednn).items()
    }
    views, scales, shapes = Views(methods, traced), dict[str, Scales](), {}
    has_padding = traced.get("read", PLAINLY)["mask"] is not None  # so the shapes differ
    for performed in () if has_padding else samples:
        for name, view in views.of(performed).items():
            for tensor in view.tensors if view.kind.name == "values" and not view.run else ():
                scales.setdefault(name, Scales()).add(profile_of(tensor))
                shapes[name] = tensor.shape
    for name, each in scales.items():
        known = parts.get(name, [])
        parts[name] = known + parts_by_value(each, shapes[name], known)
    return {name: it for name, it in parts.items() if it}
