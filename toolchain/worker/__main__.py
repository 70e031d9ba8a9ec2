import json
import sys

from toolchain.worker.supervisor import supervise

supervise(json.loads(sys.argv[1]))
