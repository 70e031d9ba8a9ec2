"""The float model or the quantized graph, in torch."""

from collections.abc import Iterator, Sequence

import torch

from toolchain.worker.core.app_cache import AppCache, Slot
from toolchain.worker.core.calls import Call, plain
from toolchain.worker.graph.kernels import Observe, PinnedInterpreter
from toolchain.worker.graph.program import Methods


class MethodsRunner:
    """Carries the state from one call to the next, as the file or the app does."""

    def __init__(self, methods: Methods, onednn: bool, observe: Observe | None = None) -> None:
        self._methods = methods
        self._graphs = {
            name: PinnedInterpreter(it.module, onednn, observe) for name, it in methods.items()
        }
        steps = {name: it for name, it in methods.items() if it.held and it.masks}
        self._cache = AppCache(
            {name: [Slot(t.dtype, t.shape) for t in it.example] for name, it in steps.items()},
            next((it.window for it in steps.values()), None),
        )
        self.reset()

    def shared_by_forks(self) -> "MethodsRunner":
        for graph in self._graphs.values():
            graph.prepare()
        return self

    def reset(self) -> None:
        programs = self._methods.values()
        self._state = {name: it for each in programs for name, it in each.initial_state.items()}
        self._cache.reset()

    def with_state(self, call: Call) -> Call:
        """The call as the method's graph gets it now."""
        state = (self._state[name] for name in self._methods[call.method].state)
        return Call(call.method, (*self._cache.whole(call).inputs, *state))

    def answer(self, call: Call) -> list[torch.Tensor]:
        program = self._methods[call.method]
        results = self._graphs[call.method].outputs(self.with_state(call).inputs)
        if program.held:
            return self._cache.keep(call, results)
        count = len(results) - len(program.writes)
        self._state.update(zip(program.writes, map(plain, results[count:]), strict=True))
        return results[:count]

    def whole_calls(self, calls: Sequence[Call]) -> Iterator[Call]:
        """Each call of a run with the state that it meets, so that it can be made alone."""
        self.reset()
        for call in calls:
            yield self.with_state(call)
            if self._methods[call.method].carried:
                self.answer(call)
