"""All that goes to a device, with the script that runs there.

tools/   the runner and its libraries
models/  the .pte files
run/     the script and the calls, and then its results
"""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from toolchain.devices.choice import names_of
from toolchain.devices.evaluation import DeviceEvaluation
from toolchain.devices.tools import RUNNER_FILE
from toolchain.errors import UsageError
from toolchain.output.interface import file_of
from toolchain.output.manifest import Artifact, Manifest
from toolchain.store.cache import remove_tree

ON_THE_DEVICE = "/data/local/tmp/ptebuild"
RUN, KEPT = "run", ("tools", "models")
SCRIPT, RESULTS = f"{RUN}/run.sh", f"{RUN}/results"
SCRIPTS_ID = f"{RUN}/pid"
PROPERTIES = {
    "model": "ro.product.model",
    "soc": "ro.soc.model",
    "abi": "ro.product.cpu.abi",
    "android": "ro.build.version.release",
}
READ_PROPERTIES = "; ".join(f'echo "{key} $(getprop {it})"' for key, it in PROPERTIES.items())

# Android's shell is mksh, and its commands are toybox's.
_SCRIPT = f"""\
cd "$(dirname "$0")/.." || exit
export LD_LIBRARY_PATH="$PWD/tools" ADSP_LIBRARY_PATH="$PWD/tools"
chmod 755 tools/{RUNNER_FILE} && rm -rf {RESULTS} && mkdir {RESULTS} || exit
trap 'kill $runner; exit 1' HUP INT TERM
echo $$ > {SCRIPTS_ID}
{{ {READ_PROPERTIES}; }} > {RESULTS}/device
soc=$(getprop ro.soc.model | tr a-z A-Z)

run() {{
  file=$1 kept={RESULTS}/$1
  shift
  echo "Running $file"
  sha256sum "models/$file" "{RUN}/$file.calls" > "$kept.hashes"
  tools/{RUNNER_FILE} "models/$file" "{RUN}/$file.calls" "$kept.answers" "$@" \\
    > "$kept.measured" 2> "$kept.log" &
  runner=$!
  wait $runner
  echo $? > "$kept.status"
}}

"""
_README = f"""\
This folder runs the files of {{name}} on an Android device, and needs nothing but adb.
Open a terminal in it, and run these commands:

    adb push ptebuild /data/local/tmp
    adb shell sh {ON_THE_DEVICE}/{SCRIPT}
    adb pull {ON_THE_DEVICE}/{RESULTS} .
    adb shell rm -r {ON_THE_DEVICE}

Then take the new folder `results` to the machine that has ptebuild, and have it judged:

    ptebuild device OUTPUT --results results

This folder holds samples of your data, and may hold Qualcomm's libraries. Do not publish it.
"""


def assemble(
    evaluation: DeviceEvaluation, manifest: Manifest, tools: Mapping[str, Path], scratch: Path
) -> dict[str, Path]:
    """Each file by its place below ON_THE_DEVICE."""
    calls = {it.file: scratch / f"{it.file}.calls" for it in evaluation.artifacts}
    evaluation.write_calls(calls)
    (script := scratch / "run.sh").write_bytes(script_for(evaluation.artifacts, manifest).encode())
    return {
        **{f"tools/{name}": file for name, file in tools.items()},
        **{f"models/{name}": evaluation.folder / name for name in calls},
        **{f"{RUN}/{file.name}": file for file in calls.values()},
        SCRIPT: script,
    }


def script_for(artifacts: Sequence[Artifact], manifest: Manifest) -> str:
    lines = []
    for artifact in artifacts:
        flags = ["--share-state"] if file_of(artifact, manifest)["methods_share_state"] else []
        command = shlex.join(["run", artifact.file, *flags])
        if artifact.soc:
            names = map(shlex.quote, names_of(artifact.soc))
            patterns = "|".join(f"{name}|{name}[!0-9]*" for name in names)
            command = f'case "$soc" in {patterns}) {command} ;; esac'
        lines.append(command)
    return _SCRIPT + "\n".join([*lines, f"touch {RESULTS}/ended", ""])


def require_room_for_a_bundle(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"--bundle: {folder} is in use. Remove it, or name a new folder.")


def save(files: Mapping[str, Path], name: str, folder: Path) -> None:
    top = folder / Path(ON_THE_DEVICE).name
    try:
        for place, file in files.items():
            (top / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, top / place)
    except BaseException:
        remove_tree(top)
        raise
    (folder / "README.txt").write_text(_README.format(name=name), "utf-8")
