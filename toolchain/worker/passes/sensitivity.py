"""How much each layer's rounding to 4 bits would change the model's outputs.

One backward pass tells that for all layers at once: to first order, an output moves by the
gradient at a layer times that layer's own error.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch.fx import Node
from torch.nn import functional

from toolchain.worker.core.calls import Call
from toolchain.worker.graph.kernels import PinnedInterpreter
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.program import Methods, Program
from toolchain.worker.passes.study import Study
from toolchain.worker.runners.graph import MethodsRunner

_SAMPLES = 8
_CALLS = 8  # of each method, in each sample

StandIns = Mapping[str, Callable[[dict[Node, Any], Node, Any], Any]]
"""For the ops that have no gradient, by name. Each takes the values so far, a node and its args."""


class _Rounded(Protocol):
    @property
    def codes(self) -> torch.Tensor: ...

    def values(self) -> torch.Tensor: ...


class FourBits(NamedTuple):
    """A linear layer's weight."""

    name: str  # the same for each call of the layer, in every method
    rounded: _Rounded


def layers_to_keep(
    study: Study,
    methods: Methods,
    layers: Mapping[str, Mapping[Node, FourBits]],
    share: float,
    stand_ins: StandIns,
) -> list[str]:
    """At 8 bits. `layers` are by method, and up to `share` of their weights may be kept."""
    sizes = {it.name: it.rounded.codes.numel() for each in layers.values() for it in each.values()}
    probes = {name: _Probe(methods[name], it, stand_ins) for name, it in layers.items()}
    found, generator = defaultdict[str, float](float), torch.Generator().manual_seed(0)
    for call in _first_calls(study, methods) if sizes else ():
        if call.method in probes:
            for name, value in probes[call.method].measure(call, generator):
                found[name] += value
    return most_sensitive(sizes, {name: float(f"{it:.4g}") for name, it in found.items()}, share)


def _first_calls(study: Study, methods: Methods) -> Iterator[Call]:
    """Each with the state that it meets."""
    runner, share = MethodsRunner(methods, study.onednn), study.samples[:_SAMPLES]
    for done, runs in enumerate(study.runs(share, with_extremes=False), 1):
        counts = Counter[str]()
        for call in runner.whole_calls(runs[0].calls):
            counts[call.method] += 1
            if counts[call.method] <= _CALLS:
                yield call
        study.context.messenger.progress(done, len(share))


def most_sensitive(
    sizes: Mapping[str, int], sensitivities: Mapping[str, float], share: float
) -> list[str]:
    """Those that cause more of the error than their size would explain, the worst first."""
    measured = {name: sensitivities.get(name, 0.0) for name in sizes}
    room, chosen = share * sum(sizes.values()), []
    average = sum(measured.values()) / max(1, sum(sizes.values()))
    for name in sorted(sizes, key=lambda it: -measured[it] / sizes[it]):
        if measured[name] > average * sizes[name] and sizes[name] <= room:
            room -= sizes[name]
            chosen.append(name)
    return chosen


class _Probe(PinnedInterpreter):
    def __init__(
        self, program: Program, layers: Mapping[Node, FourBits], stand_ins: StandIns
    ) -> None:
        super().__init__(program.module, onednn=False)
        self._program, self._layers, self._stand_ins = program, layers, stand_ins
        self._gains: dict[Node, torch.Tensor] = {}

    def measure(self, call: Call, generator: torch.Generator) -> list[tuple[str, float]]:
        self._gains.clear()
        outputs = self.run(*(it.clone() for it in call.inputs), enable_io_processing=False)
        self.env.clear()
        program = self._program
        # What a step's new keys do shows in the scores of its own later tokens.
        names = program.outputs if program.masks else program.outputs + program.carried
        moved = [
            _random_view(output, generator, name in program.token_outputs)
            for name, output in zip(names, outputs, strict=False)
            if output.requires_grad
        ]
        if not (moved and self._gains):
            return []
        slopes = torch.autograd.grad(sum(moved), [*self._gains.values()], materialize_grads=True)
        pairs = zip(self._gains, slopes, strict=True)
        return [(self._layers[node].name, float(slope.square().sum())) for node, slope in pairs]

    def run_node(self, node: Node) -> Any:
        if stand_in := self._stand_ins.get(op_name(node)):
            return stand_in(self.env, node, self.fetch_args_kwargs_from_env(node)[0])
        schema = getattr(node.target, "_schema", None)
        if schema and schema.is_mutable and node.args[0].op != "get_attr":
            # The gradient needs the old value.
            self.env[node.args[0]] = self.env[node.args[0]].clone()
        result = super().run_node(node)
        if node not in self._layers:
            return result
        source, weight = (self.env[it].detach() for it in node.args[:2])
        error = functional.linear(source, self._layers[node].rounded.values() - weight)
        # One gain for each token, whose gradient is what that token's error does to the outputs.
        self._gains[node] = torch.zeros(*result.shape[:-1], 1, requires_grad=True)
        return result + self._gains[node] * error


def _random_view(output: torch.Tensor, generator: torch.Generator, is_logits: bool) -> torch.Tensor:
    """A number whose squared change is, on average, twice the KL divergence or the noise."""
    if is_logits:
        scores = output.flatten(0, -2).log_softmax(-1)
        return scores.gather(1, scores.detach().exp().multinomial(1, generator=generator)).sum()
    finite = output.where(output.isfinite(), 0)
    direction = torch.randn(output.shape, generator=generator)
    return (finite * direction).sum() / finite.detach().norm().clamp(min=1e-12)
