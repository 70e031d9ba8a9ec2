import json
import sys

from toolchain.worker.process.supervisor import supervise

supervise(json.loads(sys.argv[1]))
