"""Finding the function that a recipe names, and its arguments."""

import importlib
import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from toolchain.protocol.jobs import Code, Invocation
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.core.work_folder import WorkFolder


def arguments(invocation: Invocation, work: WorkFolder) -> dict[str, Any]:
    files = {name: work / path for name, path in invocation["files"].items()}
    return json.loads(invocation["args"]) | files


def find(code: Code, work: WorkFolder) -> Any:
    where, _, name = code["reference"].rpartition(":")
    module = (
        _import(code, work / code["folder"], where)
        if code["folder"]
        else importlib.import_module(where)
    )
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise RecipeMismatch(f"{where} has no {name!r}; correct the name in the recipe") from None


def _import(code: Code, root: Path, where: str) -> ModuleType:
    os.chdir(root)  # a relative path finds what `include` names
    # The model and the loader may each have a `utils.py` of their own.
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and _is_from_other_code(module, root):
            del sys.modules[name]
    sys.path[:0] = [str(root / folder) for folder in code["python_path"]]
    if not where.endswith(".py"):
        return importlib.import_module(where)
    file, parts = root / where, Path(where).with_suffix("").parts
    sys.path[:0] = [str(folder) for folder in file.parents if folder.is_relative_to(root)]
    if not code["is_in_a_package"]:
        return _load(".".join(parts), file, None)
    # By its place, since unet/unet.py would hide the package from a search by name.
    package = _load(parts[0].replace(".", "_"), root / parts[0] / "__init__.py", root / parts[0])
    return importlib.import_module(
        ".".join([package.__name__, *parts[1:]]).removesuffix(".__init__")
    )


def _load(name: str, file: Path, package: Path | None) -> ModuleType:
    """Under a name of its own if a library has that one already, as with `random.py`."""
    while name in sys.modules:
        if _place_of(sys.modules[name]) == str(package or file):
            return sys.modules[name]
        name += "_from_recipe"
    spec = (
        importlib.util.spec_from_file_location(name, file)
        if file.is_file()
        else ModuleSpec(name, None)
    )
    assert spec
    spec.submodule_search_locations = [str(package)] if package else spec.submodule_search_locations
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    if spec.loader:
        spec.loader.exec_module(module)
    return module


def _place_of(module: ModuleType) -> str:
    """A package's folder, or a module's file."""
    folders = vars(module).get("__path__")
    known = getattr(folders, "_path", folders)  # a namespace package's would search anew
    return str(known[0] if isinstance(known, list) and known else vars(module).get("__file__"))


def _is_from_other_code(module: ModuleType, root: Path) -> bool:
    place = _place_of(module)
    return place.startswith(f"{root.parent}/") and not place.startswith(f"{root}/")
