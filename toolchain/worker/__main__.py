import json
import sys
from pathlib import Path

from toolchain.worker.process.supervisor import supervise
from toolchain.worker.process.work_folder import WorkFolder

supervise(json.loads(sys.argv[1]), WorkFolder(Path.cwd()))
