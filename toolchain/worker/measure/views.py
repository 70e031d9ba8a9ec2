"""What is judged by itself: each output, each of its parts, and each slice that a recipe names."""

from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any, NamedTuple

import torch

from toolchain.protocol.jobs import Slice, Traced
from toolchain.protocol.results import Part
from toolchain.protocol.signatures import sized_name
from toolchain.worker.core.calls import Outputs, qualified
from toolchain.worker.graph.output_kinds import OutputKind, output_kinds
from toolchain.worker.graph.program import Methods
from toolchain.worker.graph.ranked_rows import ranked_rows
from toolchain.worker.measure.parts import cut_out, is_the_slice
from toolchain.worker.measure.reordering import in_the_order_of
from toolchain.worker.measure.slices import slices_of
from toolchain.worker.models.task import PLAINLY, without_padding


class View(NamedTuple):
    kind: OutputKind
    tensors: list[torch.Tensor]  # one for each of a sample's calls
    run: str = ""  # the tag of a run other than the sample's own
    part_of: str | None = None
    is_first: bool = False  # among the outputs that the task reads, or a part of such a one


class Views:
    def __init__(
        self,
        methods: Methods,
        traced: Traced,
        parts: Mapping[str, list[Part]] | None = None,
        slices: Mapping[str, Slice] | None = None,
    ) -> None:
        self._parts, self._slices = parts or {}, slices or {}
        self._read = traced.get("read", PLAINLY)
        self._names = {
            method: [qualified(method, name) for name in program.outputs]
            for method, program in methods.items()
        }
        self._ranked = {method: ranked_rows(it.module) for method, it in methods.items()}
        self.kinds: dict[str, OutputKind] = {}
        for method, program in methods.items():
            self.kinds |= zip(self._names[method], output_kinds(program.module), strict=False)
            self.kinds |= {
                qualified(method, it): OutputKind("logits") for it in program.token_outputs
            }
        # The recipe's name for each output of a method that `sizes` made.
        self._declared = {
            qualified(sized_name(method, size), name): qualified(method, name)
            for method, sizes in traced["sizes"].items()
            for size in sizes
            for name in methods[sized_name(method, size)].outputs
        }
        self._first = [*self.kinds][: self._read["outputs"]]
        if (blank := self._read["blank"]) is not None:
            self.kinds |= {
                it: OutputKind("logits", blank=blank) for it in self.kinds if self._is_first(it)
            }

    def calls(self, performed: Mapping[str, Any]) -> Iterator[tuple[str, Outputs]]:
        """Each judged call's tag and outputs."""
        for (method, tag), answer in zip(performed["judged"], performed["answers"], strict=True):
            names = self._names[method]
            # A file returns the inputs that it changed in place first.
            yield tag, dict(zip(names, answer[len(answer) - len(names) :], strict=True))

    def reordered(self, reference: Mapping[str, Any], actual: Mapping[str, Any]) -> dict[str, Any]:
        """`actual`, with ranked rows in the reference's order."""
        answers = []
        calls = zip(actual["judged"], self.calls(reference), self.calls(actual), strict=True)
        for (method, _), (_, wanted), (_, got) in calls:
            for positions, axis in self._ranked[method]:
                names = [it for n, it in enumerate(got) if n in positions]
                own, others = ([side[it] for it in names] for side in (wanted, got))
                got |= zip(names, in_the_order_of(own, others, axis), strict=True)
            answers.append(list(got.values()))
        return {**actual, "answers": answers}

    def of(self, performed: Mapping[str, Any]) -> dict[str, View]:
        views: dict[str, View] = {}
        masks = performed.get("masks") or repeat(None)
        for (tag, outputs), mask in zip(self.calls(performed), masks, strict=False):
            for name, tensor in outputs.items():
                view = View(self.kinds[name], [], tag, is_first=self._is_first(name))
                tensor = without_padding(tensor, mask if view.is_first else None)
                views.setdefault(f"{name}[{tag}]" if tag else name, view).tensors.append(tensor)
        own = {name: view for name, view in views.items() if not view.run}
        for output, view in own.items():
            views |= self._pieces(output, view)
        for name, piece in self._slices.items():
            if not any(self._is_like(output, piece["output"]) for output in self.kinds):
                # This names the outputs that there are.
                slices_of({key: it.tensors[0] for key, it in own.items()}, {name: piece})
        return views

    def _is_first(self, output: str) -> bool:
        return any(self._is_like(output, it) for it in self._first)

    def _is_like(self, output: str, other: str | None) -> bool:
        """Whatever their methods' sizes. None stands for the first output."""
        source = other or next(iter(self.kinds))
        return self._declared.get(source, source) == self._declared.get(output, output)

    def _pieces(self, output: str, whole: View) -> Iterator[tuple[str, View]]:
        unnamed = list(self._parts.get(output, ()))
        for name, piece in self._slices.items():
            if self._is_like(output, piece["output"]):
                cuts = [
                    cut
                    for tensor in whole.tensors
                    for cut in slices_of(
                        {output: tensor}, {name: {**piece, "output": output}}
                    ).values()
                ]
                rank = whole.tensors[0].dim()
                same = [it for it in unnamed if is_the_slice(it, piece, rank)]
                unnamed = [it for it in unnamed if it not in same]
                kind = OutputKind(same[0]["kind"]) if same else whole.kind
                yield f"{output}[{name}]", View(kind, cuts, "", output, whole.is_first)
        for part in unnamed:
            if cuts := [it for each in whole.tensors if (it := cut_out(each, part)) is not None]:
                yield (
                    f"{output}[{part['name']}]",
                    View(OutputKind(part["kind"]), cuts, "", output, whole.is_first),
                )
