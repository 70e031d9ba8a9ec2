"""Which of the user's files a `file.py:function` needs.

The worker gets copies of just these files, and refuses any other. A file that is missed here is
therefore an import error there, never a stale result.
"""

import glob
import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from toolchain.errors import RecipeError
from toolchain.protocol import digest
from toolchain.protocol.jobs import Code
from toolchain.recipe.fields import KeyPath
from toolchain.recipe.imports import Import, files_of, imports_of
from toolchain.recipe.includes import included_files
from toolchain.recipe.load import RecipeFile

MAX_BYTES = 32 * 2**20


@dataclass(frozen=True)
class UserCode:
    reference: str  # with its file relative to the top of `files`
    files: dict[str, bytes]
    included: list[str] = field(default_factory=list)  # patterns for just what `include` added
    python_path: list[str] = field(default_factory=list)  # folders among `files`
    is_in_a_package: bool = False

    @property
    def sha256(self) -> str:
        return digest({name: hashlib.sha256(it).hexdigest() for name, it in self.files.items()})

    @property
    def for_a_job(self) -> Code:
        return Code(
            reference=self.reference,
            folder=f"code/{self.sha256}",
            python_path=self.python_path,
            is_in_a_package=self.is_in_a_package,
        )

    def write_into(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def collect_code(loaded: RecipeFile, *, is_recorded: bool = False) -> dict[KeyPath, UserCode]:
    """The code behind each key that names a file, or a module in `python_path`."""
    recipe = loaded.recipe
    references: dict[KeyPath, str | None] = {
        ("model", "factory"): recipe.model.factory,
        ("model", "driver"): recipe.model.driver,
        ("model", "task", "decode"): task.decode if (task := recipe.model.stated_task) else None,
        ("data", "loader"): recipe.data.loader,
        ("data", "metric"): recipe.data.metric,
    }
    python_path = _python_path(loaded)
    included = included_files(loaded, list(python_path))
    if recipe.data.private is not False and not is_recorded:  # an output holds no data beside it
        _require_no_data(loaded, included)
    code = {
        key: _Collector(loaded, key, python_path, included).collect(reference)
        for key, reference in references.items()
        if reference and ":" in reference and _is_own(reference.rpartition(":")[0], python_path)
    }
    together: dict[str, bytes] = {}
    for key, each in code.items():
        for name, content in each.files.items():
            if together.setdefault(name, content) != content:
                message = f"two different files would be recorded as {name}; rename one"
                raise RecipeError(loaded.problem(key, message))
    return code


def _is_own(where: str, python_path: dict[Path, str]) -> bool:
    return where.endswith(".py") or any(any(files_of(where, folder)) for folder in python_path)


def _python_path(loaded: RecipeFile) -> dict[Path, str]:
    """Each folder, with the name of its copy."""
    own, folders = loaded.folder_of(("python_path",)), {}
    for position, written in enumerate(loaded.recipe.python_path):
        folder = loaded.locate(key := ("python_path", position), written)
        if not folder.is_dir():
            raise RecipeError(loaded.problem(key, f"there is no folder {folder}; correct the path"))
        is_inside = folder.is_relative_to(own)
        folders[folder] = (
            folder.relative_to(own).as_posix() if is_inside else f"python_path/{position}"
        )
    return folders


def _require_no_data(loaded: RecipeFile, included: dict[Path, Path]) -> None:
    sources = [path for role, path in loaded.local_paths().items() if role.startswith("data")]
    for file in included:
        if any(file.resolve().is_relative_to(source) for source in sources):
            message = f"this would copy {file} into the output, and the data is private; narrow it"
            raise RecipeError(loaded.problem(("include",), message))


@dataclass(frozen=True)
class _Collector:
    loaded: RecipeFile
    key: KeyPath
    python_path: dict[Path, str]
    included: dict[Path, Path]

    def collect(self, reference: str) -> UserCode:
        where, _, function = reference.rpartition(":")
        root, entry, is_in_a_package = self.loaded.folder_of(self.key), None, False
        if where.endswith(".py"):
            root, entry = self._root_and_entry(where)
            # The worker searches the entry's folder, then each folder above it up to the root.
            own = [folder for folder in entry.parents if folder.is_relative_to(root)]
            start = [entry, *filter(Path.is_file, (it / "__init__.py" for it in own[:-1]))]
            is_in_a_package = len(own) > 1 and _imports_its_package(entry, own)
            where = entry.relative_to(root).as_posix()
        else:
            own, start = [], [file for it in self.python_path for file in files_of(where, it)]
        bases = {root: "."} | {it: name for it, name in self.python_path.items() if it != root}
        included = {
            self._name(path, {folder: self.python_path.get(folder, ".")}): path
            for path, folder in self.included.items()
        }
        paths = dict(included)
        for path in _reachable([*start, *self.included], [*own, *self.python_path], list(bases)):
            paths[self._name(path, bases)] = path
        if sum(path.stat().st_size for path in paths.values()) > MAX_BYTES:
            message = (
                f"the code is over {MAX_BYTES // 2**20} MiB; declare large files under `files`"
            )
            raise RecipeError(self.loaded.problem(self.key, message))
        used = [it for it in self.python_path if any(map(it.__eq__, _parents(paths)))]
        return UserCode(
            f"{where}:{function}",
            {name: path.read_bytes() for name, path in sorted(paths.items())},
            [glob.escape(name) for name in included],
            [self._name(folder, bases) for folder in used],
            is_in_a_package,
        )

    def _root_and_entry(self, written: str) -> tuple[Path, Path]:
        entry, root = self.loaded.locate(self.key, written), self.loaded.folder_of(self.key)
        if not entry.is_file():
            message = f"there is no file {entry}; correct the path"
            raise RecipeError(self.loaded.problem(self.key, message))
        if not entry.is_relative_to(root):
            root = entry.parent
            while (root / "__init__.py").is_file():
                root = root.parent
        return root, entry

    @staticmethod
    def _name(path: Path, bases: dict[Path, str]) -> str:
        base = next(it for it in bases if path.is_relative_to(it))
        return Path(bases[base], path.relative_to(base)).as_posix()


def _parents(paths: dict[str, Path]) -> set[Path]:
    return {parent for path in paths.values() for parent in path.parents}


def _reachable(
    start: list[Path], search: list[Path], inside: list[Path]
) -> dict[Path, list[Import]]:
    found: dict[Path, list[Import]] = {}
    waiting = list(start)
    while waiting:
        path = waiting.pop()
        if path not in found and any(map(path.is_relative_to, inside)):
            found[path] = list(imports_of(path)) if path.suffix == ".py" else []
            waiting += (file for each in found[path] for file in each.files(path, search))
    return found


def _imports_its_package(entry: Path, search: list[Path]) -> bool:
    """Otherwise it runs as a script does: beside its folder's modules, with no `__init__.py`."""
    package, found = search[-2], _reachable([entry], search, search[-1:])
    # In unet/train.py, `import unet` means unet/unet.py if there is one.
    is_shadowed = any(any(files_of(package.name, folder)) for folder in search[:-1])
    names = [it.module for imports in found.values() for it in imports if not it.level]
    is_named = any(
        it.startswith(f"{package.name}.") or (it == package.name and not is_shadowed)
        for it in names
    )
    # A plain folder yields to an installed package of its name.
    is_a_package = is_shadowed or (package / "__init__.py").is_file()
    return (is_named and is_a_package) or any(it.level for it in found[entry])
