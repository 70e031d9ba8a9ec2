"""Find the first op that the backend gets wrong, by building ever shorter parts of the model.

Each op that is found is left on the CPU, and the search goes on until the whole model is right.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from torch.fx import Node

from toolchain.protocol.jobs import LocateJob
from toolchain.protocol.results import Culprit, LocateResult
from toolchain.worker.core.calls import Call, qualified
from toolchain.worker.core.errors import BackendCrash
from toolchain.worker.driving.runs import Evaluation
from toolchain.worker.export.stored import Exported
from toolchain.worker.graph.nodes import described, module_of, source_line
from toolchain.worker.graph.on_cpu import can_hide
from toolchain.worker.graph.program import Program
from toolchain.worker.process.context import Context
from toolchain.worker.process.diagnosis import HelperDied
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.process.system import is_crash
from toolchain.worker.runners.graph import MethodsRunner
from toolchain.worker.search.cuts import cut_after, cut_points
from toolchain.worker.search.probe import Finding, Probe
from toolchain.worker.stages.set_up import set_up_backend

MOST_ROUNDS = 4  # each builds about log2(ops) + 2 parts
# Sound files were measured up to 9.5 dB below their quantized graphs.
_FAULTY_LOSS_DB = 10
_NOTABLE_LOSS_DB = 6
_MOST_RECOVERY_DB = 15
_CRASH = "the backend crashes"


def run(job: LocateJob, context: Context) -> LocateResult:
    backend, onednn = set_up_backend(job["draft"]["backend"], job["sdk"]), job["graphs"]["onednn"]
    methods = Exported(job["graphs"], context.work).methods()
    samples = Evaluation(job["script"], job["samples"], context).each(job["samples"])
    floats, by_method = MethodsRunner(methods, onednn), dict[str, list[Call]]()
    for each in (it for scripted in samples for it in scripted.runs):
        # With its state among its inputs, a call stands alone. Each run gives its last ones.
        last = {it.method: it for it in floats.whole_calls(each.calls)}
        for name, call in last.items():
            by_method.setdefault(name, []).append(call)
    probe = Probe(backend=backend, soc=job["soc"], onednn=onednn)
    culprits: list[Culprit] = []
    for name, program in methods.items():
        if calls := by_method.get(name):
            outputs = [*program.outputs, *program.carried]
            alone = replace(program, outputs=outputs, state=[], writes=[], initializes=[], held=[])
            found, is_cured = _Search(job, context, probe, name, alone, calls).culprits()
            culprits += found
            if not is_cured:
                return LocateResult(culprits=culprits, is_cured=False)
    return LocateResult(culprits=culprits, is_cured=bool(culprits))


@dataclass(frozen=True)
class _Search:
    job: LocateJob
    context: Context
    probe: Probe
    method: str
    program: Program
    calls: list[Call]

    def culprits(self) -> tuple[list[Culprit], bool]:
        """And whether the method is right with those on the CPU."""
        ops, faults = cut_points(self.program.module), dict[Node, str]()
        whole, start = self._examine(None, []), 0
        for _ in range(MOST_ROUNDS):
            if not self._is_faulty(whole) or start == len(ops):
                break
            is_bad = _like(whole)
            position = self._first_bad(ops, start, is_bad, list(faults))
            if position is None:
                break
            node, start = ops[position], position + 1
            if whole["fault"] == _CRASH:
                raise _crash_at(node)
            fault = (
                whole["fault"].partition(":")[0]
                if whole["fault"]
                else "the file's answers are wrong"
            )
            # A second op from one line of code means that every layer has it.
            is_repeated = any(_are_alike(node, it) for it in faults)
            alike = [it for it in ops[start:] if is_repeated and _are_alike(node, it)]
            faults |= dict.fromkeys([node, *alike], fault)
            if not can_hide(node):
                break
            whole = self._examine(None, list(faults))
        if whole["fault"] == _CRASH:
            raise _crash_at(ops[-1])
        is_cured = not self._is_faulty(whole)
        if is_cured and 1 < len(faults) <= MOST_ROUNDS:
            # A cut can have a fault of its own, which blames an op that the whole does not mind.
            for node in list(faults)[:-1]:
                if not self._is_faulty(
                    self._examine(None, [it for it in faults if it is not node])
                ):
                    del faults[node]
        return [self._culprit(node, fault) for node, fault in faults.items()], is_cured

    def _culprit(self, node: Node, fault: str) -> Culprit:
        name = qualified(self.method, node.name)
        return Culprit(module=module_of(node), node=name, place=described(node), fault=fault)

    def _is_faulty(self, finding: Finding) -> bool:
        enough = self.job["enough_db"]
        losses = (file < min(graph - _FAULTY_LOSS_DB, enough) for graph, file in finding["outputs"])
        return bool(finding["fault"]) or any(losses)

    def _first_bad(
        self, ops: list[Node], start: int, is_bad: Callable[[Finding], bool], on_cpu: list[Node]
    ) -> int | None:
        """None where the loss creeps in over many ops."""
        good, bad = start - 1, len(ops) - 1
        losses: dict[int, float] = {}
        while bad - good > 1:
            middle = (good + bad) // 2
            finding = self._examine(ops[middle], on_cpu)
            if finding["fault"] == _CRASH and not is_bad(finding):
                first = self._first_bad(ops[: middle + 1], good + 1, _like(finding), on_cpu)
                raise _crash_at(ops[middle if first is None else first])
            losses[middle] = self._loss(finding)
            good, bad = (good, middle) if is_bad(finding) else (middle, bad)
        is_sudden = bad not in losses or losses[bad] - losses.get(good, 0) >= _NOTABLE_LOSS_DB / 2
        return bad if is_sudden else None

    def _loss(self, finding: Finding) -> float:
        best = self.job["enough_db"] + _MOST_RECOVERY_DB
        losses = (min(graph, best) - file for graph, file in finding["outputs"])
        return float("inf") if finding["fault"] else max(0, *losses)

    def _examine(self, last: Node | None, on_cpu: Sequence[Node]) -> Finding:
        draft = copy.deepcopy(self.job["draft"])
        draft["quantization"]["on_cpu"] = [qualified(self.method, node.name) for node in on_cpu]

        def examine(once: Sequence[None]) -> Iterator[Finding]:
            part = cut_after(self.program, last.name) if last else self.program
            yield self.probe.examine({self.method: part}, draft, self.calls)

        try:
            (finding,) = fan_out(examine, [None], self.context)
        except HelperDied as death:
            if not is_crash(death.status):
                raise
            finding = Finding(fault=_CRASH, outputs=[])
        print(f"up to {last or 'the end'}, with {on_cpu} on the CPU: {finding}")  # noqa: T201
        return finding


def _like(whole: Finding) -> Callable[[Finding], bool]:
    """Tells whether a part has the fault that the whole has."""
    if whole["fault"]:
        return lambda part: part["fault"] == whole["fault"]
    graph, file = max(whole["outputs"], key=lambda it: it[0] - it[1])
    least = file + min((graph - file) / 2, _MOST_RECOVERY_DB)
    return lambda part: any(
        its_file < min(its_graph - _NOTABLE_LOSS_DB, least)
        for its_graph, its_file in part["outputs"]
    )


def _crash_at(node: Node) -> BackendCrash:
    return BackendCrash(
        f"{_CRASH} on the part of the model that ends with {described(node)}\nWrite that step in "
        "another way, change the size of its input a little, or choose another precision."
    )


def _are_alike(node: Node, other: Node) -> bool:
    return node.target == other.target and source_line(node) == source_line(other)
