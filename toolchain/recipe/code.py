"""Which of the user's files a `file.py:function` needs.

The worker gets copies of just these files. A file that is missed here is therefore an import
error there, never a stale result.
"""

import ast
import glob
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from toolchain.errors import Problem, RecipeError
from toolchain.protocol import digest
from toolchain.recipe.fields import KeyPath
from toolchain.recipe.load import RecipeFile

MAX_BYTES = 32 * 2**20


@dataclass(frozen=True)
class UserCode:
    reference: str  # with its file relative to the top of `files`
    files: dict[str, bytes]
    included: list[str]  # patterns that match just the files which `include` added

    @property
    def sha256(self) -> str:
        return digest({name: hashlib.sha256(it).hexdigest() for name, it in self.files.items()})

    def write_into(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def collect_code(loaded: RecipeFile) -> dict[KeyPath, UserCode]:
    """The code behind each key that names a file."""
    recipe = loaded.recipe
    references: dict[KeyPath, str | None] = {
        ("model", "factory"): recipe.model.factory,
        ("data", "loader"): recipe.data.loader,
        ("data", "metric"): recipe.data.metric,
    }
    included = _included(loaded)
    code = {
        key: _collect(loaded, key, reference, included)
        for key, reference in references.items()
        if reference and reference.rpartition(":")[0].endswith(".py")
    }
    together: dict[str, bytes] = {}
    for key, each in code.items():
        for name, content in each.files.items():
            if together.setdefault(name, content) != content:
                message = f"two different files would be recorded as {name}; rename one"
                raise RecipeError(loaded.problem(key, message))
    return code


def _included(loaded: RecipeFile) -> dict[str, Path]:
    folder = loaded.folder_of(("include",))
    found: dict[str, Path] = {}
    for position, pattern in enumerate(loaded.recipe.include):
        is_inside = Path(pattern).parts and not Path(pattern).anchor and ".." not in pattern
        matches = [path for path in folder.glob(pattern) if path.is_file()] if is_inside else []
        if not matches:
            message = f"{pattern!r} matches no file inside {folder}; correct or remove it"
            raise RecipeError(loaded.problem(("include", position), message))
        found |= {path.relative_to(folder).as_posix(): path for path in matches}
    return found


def _collect(
    loaded: RecipeFile, key: KeyPath, reference: str, included: dict[str, Path]
) -> UserCode:
    written, _, function = reference.rpartition(":")
    entry = loaded.locate(key, written)
    if not entry.is_file():
        raise RecipeError(loaded.problem(key, f"there is no file {entry}; correct the path"))
    root = loaded.folder_of(key)
    if not entry.is_relative_to(root):
        root = entry.parent
        while (root / "__init__.py").is_file():
            root = root.parent
    # The worker searches the entry's folder, then each folder above it up to the root.
    search = [folder for folder in entry.parents if folder.is_relative_to(root)]
    packages = [folder / "__init__.py" for folder in search if folder != root]
    waiting = [entry, *filter(Path.is_file, packages)]
    waiting += [path for path in included.values() if path.is_relative_to(root)]
    paths: dict[str, Path] = {}
    while waiting:
        path = waiting.pop()
        if path.is_relative_to(root) and (name := path.relative_to(root).as_posix()) not in paths:
            paths[name] = path
            waiting += _imported_files(path, search) if path.suffix == ".py" else []
    paths = included | paths
    if sum(path.stat().st_size for path in paths.values()) > MAX_BYTES:
        message = f"the code is over {MAX_BYTES // 2**20} MiB; declare large files under `files`"
        raise RecipeError(loaded.problem(key, message))
    files = {name: path.read_bytes() for name, path in sorted(paths.items())}
    patterns = [glob.escape(name) for name in included]
    return UserCode(f"{entry.relative_to(root).as_posix()}:{function}", files, patterns)


def _imported_files(path: Path, search: list[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise RecipeError(Problem(path, error.lineno or 1, f"SyntaxError: {error.msg}")) from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules, folders = [alias.name for alias in node.names], search
        elif isinstance(node, ast.ImportFrom):
            modules = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            folders = list(path.parents)[node.level - 1 : node.level] if node.level else search
        else:
            continue
        for module in modules:
            for folder in folders:
                for part in module.split("."):
                    candidates = (folder / f"{part}.py", folder / part / "__init__.py")
                    yield from filter(Path.is_file, candidates)
                    folder /= part
