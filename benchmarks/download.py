"""Time a large download over loopback against `curl | sha256sum`, and show its peak memory.

python benchmarks/download.py [--bytes N] [--rounds N]        (Linux)
"""

import argparse
import json
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from toolchain.progress import Progress
from toolchain.store.download import download

BLOCK = random.Random(0).randbytes(1_000_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        size = int(self.path.lstrip("/"))
        self.send_response(200)
        self.send_header("Content-Length", str(size))
        self.end_headers()
        for sent in range(0, size, len(BLOCK)):
            self.wfile.write(BLOCK[: size - sent])

    def log_message(self, format: str, *args: object) -> None:
        pass


def client(url: str, folder: str, sha256: str) -> None:
    download([url], Path(folder), sha256=sha256, size=None, label="data", progress=Progress())
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)


def timed(*command: str) -> tuple[float, str]:
    start = time.perf_counter()
    result = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, env=os.environ | {"no_proxy": "*"}
    )
    return time.perf_counter() - start, result.stdout.split()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bytes", type=int, default=2 * 10**9)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--client", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.client:
        return client(*options.client)
    theirs, ours, peak = [], [], 0
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        tempfile.TemporaryDirectory() as scratch,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{options.bytes}"
        folder = Path(scratch, "store")
        for _ in range(options.rounds):
            seconds, sha256 = timed("bash", "-o", "pipefail", "-c", f"curl -fsS {url} | sha256sum")
            theirs.append(round(seconds, 2))
            seconds, memory = timed(sys.executable, __file__, "--client", url, str(folder), sha256)
            ours.append(round(seconds, 2))
            peak = max(peak, int(memory))
            shutil.rmtree(folder)
        server.shutdown()
    figures = {
        "bytes": options.bytes,
        "curl_sha256sum_seconds": theirs,
        "ptebuild_seconds": ours,
        "ratio_of_medians": round(statistics.median(ours) / statistics.median(theirs), 2),
        "peak_memory_mb": round(peak / 1e6),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
