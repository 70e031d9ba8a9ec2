"""Finding the function that a recipe names, and its arguments."""

import importlib
import importlib.util
import json
import os
import sys
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from toolchain.protocol.jobs import Code, Invocation
from toolchain.worker.errors import RecipeMismatch
from toolchain.worker.process.work_folder import WorkFolder


def arguments(invocation: Invocation, work: WorkFolder) -> dict[str, Any]:
    files = {name: work / path for name, path in invocation["files"].items()}
    return json.loads(invocation["args"]) | files


def find(code: Code, work: WorkFolder) -> Any:
    where, _, name = code["reference"].rpartition(":")
    folder = code["folder"]
    module = _import_file(work / folder, where) if folder else importlib.import_module(where)
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise RecipeMismatch(f"{where} has no {name!r}; correct the name in the recipe") from None


def _import_file(root: Path, relative: str) -> ModuleType:
    file = root / relative
    os.chdir(root)  # a relative path finds what `include` names
    # The model and the loader may each have a `utils.py` of their own.
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and _is_from_other_code(module, root):
            del sys.modules[name]
    sys.path[:0] = [str(folder) for folder in file.parents if folder.is_relative_to(root)]
    # Under its package's name, so that relative imports work; under a name of its own if a
    # library has that one already, as with `random.py`.
    parts = Path(relative).with_suffix("").parts
    name = ".".join(parts)
    if name in sys.modules:
        if vars(sys.modules[name]).get("__file__") == str(file):
            return sys.modules[name]
        name += "_from_recipe"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_from_other_code(module: ModuleType, root: Path) -> bool:
    file = str(vars(module).get("__file__"))
    return file.startswith(f"{root.parent}/") and not file.startswith(f"{root}/")
