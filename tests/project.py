"""A user's folder with a recipe in it, and the real command run on it."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import docker
import yaml

from toolchain.environment.layers import layers_of
from toolchain.recipe.load import load_recipe, merge
from toolchain.recipe.lock import Lock, read_lock

FIXTURES = Path(__file__).parent / "fixtures"
COMMAND = [sys.executable, "-m", "toolchain.cli"]

NPU = {"backend": "qnn", "soc": ["SM8550"], "precision": "8a8w"}
CPU = {"backend": "xnnpack", "precision": "int8"}
FP32 = {"backend": "xnnpack", "precision": "fp32"}
SMALL = {
    "version": 1,
    "model": {"factory": "nets.py:small"},
    "data": {
        "source": {"path": "data"},
        "loader": "loaders.py:Noise",
        "calibration": 6,
        "evaluation": 2,
        "private": False,  # so that tests can read names, errors and logs from the output
    },
    "targets": {"cpu": CPU},
}


def safetensors(shape, values):
    """A checkpoint that holds one `weight`."""
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * len(values)]}
    header = json.dumps({"weight": entry}).encode()
    return struct.pack(f"<Q{len(header)}s{len(values)}f", len(header), header, *values)


@dataclass
class Project:
    folder: Path
    cache: Path
    variables: dict = field(default_factory=dict)
    command: list = field(default_factory=COMMAND.copy)

    def __post_init__(self):
        if self.folder.exists():
            return
        (self.folder / "data").mkdir(parents=True)
        (self.folder / "data/note.txt").write_text("The loaders make their own samples.\n")
        for file in FIXTURES.glob("*.py"):
            shutil.copy(file, self.folder)

    def recipe(self, name="small", **changes):
        """Write SMALL with `changes` merged in, as `extends` would. `targets` is replaced whole."""
        base = SMALL | {"targets": {}} if "targets" in changes else SMALL
        path = self.folder / f"{name}.yaml"
        path.write_text(yaml.safe_dump(merge(base, changes), sort_keys=False))
        return path

    @property
    def environment(self):
        inherited = {
            key: it
            for key, it in os.environ.items()
            if not key.startswith(("GITHUB_", "PTEBUILD_REMOTE"))
        }
        own = {"PTEBUILD_CACHE_DIR": str(self.cache), "PYTHONWARNINGS": "error::ResourceWarning"}
        return inherited | own | self.variables

    def run(self, *arguments, status=0, **options):
        done = subprocess.run(
            [*self.command, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            **options,
        )
        assert done.returncode == status, f"{done.stdout}\n{done.stderr}"
        assert not re.search("Traceback|Exception ignored", done.stderr), done.stderr
        return done

    def build(self, *flags, name="small", executor="native", status=0, **options):
        return self.run(
            "build", f"{name}.yaml", "--executor", executor, *flags, status=status, **options
        )

    def manifest(self, name="small", out="dist"):
        return json.loads((self.folder / out / name / "manifest.json").read_text())

    def artifacts(self, name="small", out="dist"):
        """By target, or by target:SoC where a target has several."""
        listed = self.manifest(name, out)["artifacts"]
        names = [artifact["target"] for artifact in listed]
        return {
            it["target"] if names.count(it["target"]) == 1 else f"{it['target']}:{it['soc']}": it
            for it in listed
        }

    def hashes(self, name="small", out="dist"):
        return {label: it["sha256"] for label, it in self.artifacts(name, out).items()}

    def layers(self):
        environment = read_lock(self.folder / "small.lock", Lock).environment
        return layers_of(environment, load_recipe(self.folder / "small.yaml").recipe.toolchain)

    def stages_run(self, name="small", out="dist"):
        stages = self.manifest(name, out)["run"]["stages"]
        return sorted(stage["stage"] for stage in stages if not stage["cached"])

    def log(self, name="small"):
        """Of the last build that ran a stage."""
        return (self.private_folder(name) / "build.log").read_text()

    def private_folder(self, name="small"):
        folders = self.cache.glob(f"reports/{name}-{'?' * 8}.ptebuild")
        return max(folders, key=lambda it: it.stat().st_mtime_ns)

    def leftovers(self):
        """Temporary files and processes, in a container or not, that stem from this project."""
        found = list((self.cache / "tmp").glob("*"))
        return found + self.processes()

    def processes(self):
        marker = f"HOME={self.cache}/tmp/".encode()
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if marker in (process / "environ").read_bytes():
                    found.append(process)
        return found

    def containers(self):
        with closing(docker.from_env()) as client:
            ours = client.api.containers(all=True, filters={"label": "ptebuild.work"})
        return [it for it in ours if it["Labels"]["ptebuild.work"].startswith(str(self.cache))]
