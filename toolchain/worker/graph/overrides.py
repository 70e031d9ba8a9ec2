"""Matching a target's `overrides` to the nodes of a graph."""

from collections.abc import Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase

from torch.fx import GraphModule, Node

from toolchain.protocol.jobs import Override
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.graph.nodes import module_paths, op_name


class Overrides:
    def __init__(self, overrides: list[Override], chosen: Mapping[str, str] = {}) -> None:
        """`chosen` has the precisions that a search gave single nodes. The recipe's come first."""
        self._overrides, self._chosen = overrides, chosen
        stated = (override["precision"] for override in overrides)
        self.precisions = list(dict.fromkeys([*stated, *chosen.values()]))

    def _first_match(self, node: Node) -> Override | None:
        return next((it for it in self._overrides if _matches(it, node)), None)

    def precision_of(self, node: Node) -> str | None:
        override = self._first_match(node)
        return override["precision"] if override else self._chosen.get(node.name)

    def require_all_used(self, modules: list[GraphModule]) -> None:
        nodes = [node for it in modules for node in it.graph.nodes if node.op == "call_function"]
        used = [self._first_match(node) for node in nodes]
        for override in self._overrides:
            if any(override is match for match in used):
                continue
            word = override["module"] or override["op"] or ""
            known = {name for node in nodes for name in (*module_paths(node), op_name(node))}
            nearest = get_close_matches(word, sorted(known - {word}), n=3, cutoff=0.4)
            raise RecipeMismatch(
                f"the override for {selector_of(override)} matches nothing that an earlier one has "
                "not taken. Correct or remove it. "
                f"The nearest names: {', '.join(nearest) or 'none'}"
            )


def selector_of(override: Override) -> str:
    given = (("module", override["module"]), ("op", override["op"]))
    return " and ".join(f"{key} {value!r}" for key, value in given if value)


def _matches(override: Override, node: Node) -> bool:
    module, op = override["module"], override["op"]
    if module and not any(fnmatchcase(path, module) for path in module_paths(node)):
        return False
    wanted = (op or "").removeprefix("torch.ops.").removeprefix("aten.").partition(".")[0]
    return not op or op_name(node).removesuffix("_") == wanted.removesuffix("_")
