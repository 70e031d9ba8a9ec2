"""Run the locked environment's Python as the worker gets it, with pytest added.

python -m tests.in_environment -m pytest tests/worker
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from toolchain.catalog.tasks import DETECTION, TASKS
from toolchain.environment.prefix import host_problem
from toolchain.executors.base import furnish, worker_variables
from toolchain.executors.native import locked_python
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.locking import current_lock
from toolchain.progress import Progress
from toolchain.recipe.load import load_recipe
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore
from toolchain.store.uv import run_uv

# What the tests hold our metrics and readers against. The recipe's lock has none of them.
PEERS = (
    *("torchmetrics==1.8.2", "lightning-utilities==0.15.2", "pyarrow==27.0.0"),
    *TASKS[DETECTION].packages,
)


@contextmanager
def locked_environment(recipe):
    """Gives the command that starts a recipe's Python, its variables, and a folder to work in."""
    loaded, store = load_recipe(recipe), SourceStore(Cache.default(), Progress())
    inputs = Inputs(loaded.recipe, current_lock(loaded, store, locked=True), {}, {}, store)
    with store.cache.scratch() as work:
        installer = inputs.installer(work)
        prefix, release = installer.prefix, inputs.lock.environment.python
        inputs.lay_out(["qnn"], work)
        furnish(work, prefix, installer.packages)
        variables = worker_variables(prefix, work)
        yield [*locked_python(prefix, release, variables["LD_LIBRARY_PATH"]), "-B"], variables, work


def main(arguments):
    if problem := host_problem():
        print(f"Skipped the worker's tests: {problem}")
        return 0
    with locked_environment("distilbert-sst2") as (python, variables, work):
        tools = [f"{name}=={version(name)}" for name in ("pytest", "pytest-xdist", "hypothesis")]
        target = ["--python", python[-2], "--target", work / "tools"]
        run_uv(["install", *target, *tools], work, "install pytest")
        run_uv(["install", *target, "--no-deps", *PEERS], work, "install the peers")
        variables["PYTHONPATH"] = f"{Path.cwd()}:{work}/tools"
        variables["PTEBUILD_TEST_DATA"] = os.environ.get("PTEBUILD_TEST_DATA", "")
        return subprocess.run([*python, *arguments], env=variables, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
