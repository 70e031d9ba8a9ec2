import json
import sys
from pathlib import Path

from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.process.supervisor import supervise

supervise(json.loads(sys.argv[1]), WorkFolder(Path.cwd()))
