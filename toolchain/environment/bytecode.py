"""Compiling a layer's Python files, to the same bytes on every machine."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

from toolchain.errors import BuildError

# Bytecode can depend on what a process compiled before, so the split never follows the cores.
_COMPILE_SHARDS = 4
# Packages ship templates and samples that are not valid Python; importing those fails anyway.
_COMPILER = """
import py_compile, sys
prefix, home = sys.argv[1:]
for name in sys.stdin.read().splitlines():
    py_compile.compile(
        f"{prefix}/{name}", dfile=f"{home}/{name}", quiet=2,
        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
"""


def compile_bytecode(python: Path, library: Path, prefix: Path, home: str) -> None:
    """Compile `library`, which lies in `prefix`, as if that were at `home`."""
    sources = sorted(path.relative_to(prefix).as_posix() for path in library.rglob("*.py"))
    log = prefix.with_name("compile.log")
    with ExitStack() as cleanup:
        compilers = []
        for shard in range(_COMPILE_SHARDS):
            listing = prefix.with_name(f"sources-{shard}.txt")
            listing.write_text("\n".join(sources[shard::_COMPILE_SHARDS]), "utf-8")
            compiler = subprocess.Popen(
                [python, "-B", "-S", "-X", "utf8", "-c", _COMPILER, prefix, home],
                stdin=cleanup.enter_context(listing.open("rb")),
                stderr=cleanup.enter_context(log.open("ab")),
                env={"PYTHONHASHSEED": "0", "PYTHONSAFEPATH": "1", "PYTHONWARNINGS": "ignore"},
            )
            compilers.append(cleanup.enter_context(compiler))
            cleanup.callback(compiler.kill)
        if any(compiler.wait() for compiler in compilers):
            said = log.read_text("utf-8", "replace")
            raise BuildError(f"Could not compile the environment's bytecode:\n{said}")
