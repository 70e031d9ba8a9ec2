"""What the host and the worker say to each other. Standard library only.

The host writes one `Task` a line to the worker's standard input, and reads one `Event` a line
from its standard output. Closing the input ends the worker.
"""

import hashlib
import json

RESULT_FILE = "result.json"
GRAPHS_FILE = "graphs.safetensors"
PLAN_FILE = "plan.json"
RANGES_FILE = "ranges.json"
PTE_FILE = "model.pte"
DEVICE_CALLS_FILE = "calls.bin"
JOURNAL_SUFFIX = ".journal"  # of the file beside a task's folder, which outlives an interruption
LOG_FILE = "build.log"
ASSET_PREFIX = "asset-"

CUDA_CALLED_STATUS = 86  # with which a stand-in for a CUDA library ends the process
HOW_TO_GET_CUDA = (
    "ptebuild leaves the CUDA libraries out, since builds run on the CPU. Remove what uses them, "
    "or set `toolchain.cuda: true` to install them."
)


def calls_file(index: int) -> str:
    """Holds the calls that one sample led to on the float model."""
    return f"calls-{index}.safetensors"


def answers_file(index: int) -> str:
    """Holds what a file or the module answered to the calls of one sample."""
    return f"answers-{index}.safetensors"


def digest(value: object) -> str:
    """The sha256 of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()
