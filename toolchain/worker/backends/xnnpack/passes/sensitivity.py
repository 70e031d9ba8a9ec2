"""How much each layer's rounding to 4 bits would change the model's outputs.

One backward pass tells that for all layers at once: to first order, an output moves by the
gradient at a layer times that layer's own error.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.nn import functional

from toolchain.catalog.backends.xnnpack import XNNPACK
from toolchain.worker.backends.xnnpack.passes.rounding import Rounded, layers, name_of, rounded
from toolchain.worker.core.calls import Call
from toolchain.worker.graph.kernels import PinnedInterpreter
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.program import Methods, Program
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.study import Study
from toolchain.worker.runners.graph import MethodsRunner

_SAMPLES = 8
_CALLS = 8  # of each method, in each sample


def layers_to_keep_at_8_bits(study: Study, use: Use) -> list[str]:
    precisions = (it["precision"] for it in (use.quantization, *use.quantization["overrides"]))
    share = use.options["keep_at_8_bits"]
    if not (share and any(XNNPACK.precision(it).weight_bits == 4 for it in precisions)):
        return []
    methods = study.observed().methods
    every = (layer for it in methods.values() for layer in layers(it.module, use))
    sizes = {name_of(node): weight.numel() for node, weight, bits in every if bits == 4}
    return most_sensitive(sizes, sensitivities(methods, use, _first_calls(study, methods)), share)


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


def sensitivities(methods: Methods, use: Use, calls: Iterable[Call]) -> dict[str, float]:
    found: defaultdict[str, float] = defaultdict(float)
    probes = {name: _Probe(program, use) for name, program in methods.items()}
    generator = torch.Generator().manual_seed(0)
    for call in calls:
        for name, value in probes[call.method].measure(call, generator):
            found[name] += value
    return {name: float(f"{value:.4g}") for name, value in found.items()}


class _Probe(PinnedInterpreter):
    def __init__(self, program: Program, use: Use) -> None:
        super().__init__(program.module, onednn=False)
        self._program = program
        self._rounded: dict[Node, Rounded] = {
            node: rounded(weight, bits, use.options["group_size"])
            for node, weight, bits in layers(program.module, use)
            if bits == 4
        }
        self._gains: dict[Node, torch.Tensor] = {}

    def measure(self, call: Call, generator: torch.Generator) -> list[tuple[str, float]]:
        self._gains.clear()
        outputs = self.run(*(it.clone() for it in call.inputs), enable_io_processing=False)
        self.env.clear()
        names = self._program.outputs + self._program.writes
        moved = [
            _random_view(output, generator, name in self._program.token_outputs)
            for name, output in zip(names, outputs, strict=True)
            if output.requires_grad
        ]
        if not (moved and self._gains):
            return []
        slopes = torch.autograd.grad(sum(moved), [*self._gains.values()], materialize_grads=True)
        pairs = zip(self._gains, slopes, strict=True)
        return [(name_of(node), float(slope.square().sum())) for node, slope in pairs]

    def run_node(self, node: Node) -> Any:
        if op_name(node) in _WITH_GRADIENTS:
            return _WITH_GRADIENTS[op_name(node)](
                self.env, node, self.fetch_args_kwargs_from_env(node)[0]
            )
        schema = getattr(node.target, "_schema", None)
        if schema and schema.is_mutable and node.args[0].op != "get_attr":
            self.env[node.args[0]] = self.env[
                node.args[0]
            ].clone()  # the gradient needs the old value
        result = super().run_node(node)
        if node not in self._rounded:
            return result
        source, weight = (self.env[it].detach() for it in node.args[:2])
        error = functional.linear(source, self._rounded[node].values() - weight)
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


def _update_cache(env: dict[Node, Any], node: Node, args: Any) -> None:
    new, cache, start = args
    env[node.args[1]] = cache.slice_scatter(new, 1, start, start + new.shape[1])
    cache.data[:, start : start + new.shape[1]] = new.detach()  # for the calls that follow


def _attention(env: dict[Node, Any], node: Node, args: Any) -> torch.Tensor:
    given: Any = (*args, *(None, 0.0, False, None)[len(args) - 4 :])
    query, keys, values, start, mask, _, is_causal, scale = given
    if is_causal:
        keys, values = (it[:, : start + query.shape[1]] for it in (keys, values))
        mask = torch.ones(query.shape[1], keys.shape[1], dtype=torch.bool).tril(start)
    tensors = (it.transpose(1, 2) for it in (query, keys, values))
    mixed = functional.scaled_dot_product_attention(*tensors, mask, scale=scale, enable_gqa=True)
    return mixed.transpose(1, 2).contiguous()


# ExecuTorch's kernels for a KV cache have none of their own.
_WITH_GRADIENTS = {"update_cache": _update_cache, "custom_sdpa": _attention}


PASS = Pass(search=layers_to_keep_at_8_bits)
