"""The first process in the stand-in's namespaces: inside.py ROOT OUTER_NETWORK FOLDER...

It shows those folders read-only below ROOT, and lives until its input is closed.
"""

import fcntl
import socket
import struct
import subprocess
import sys
from pathlib import Path

SIOCSIFFLAGS, UP_AND_LOOPBACK = 0x8914, 0x9

if __name__ == "__main__":
    root, outer, *folders = sys.argv[1:]
    if str(Path("/proc/self/ns/net").readlink()) == outer:
        sys.exit("this is not a network namespace of its own")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_AND_LOOPBACK))
    for path in filter(Path.exists, map(Path, folders)):
        place = Path(root + str(path))
        place.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            place.symlink_to(path.readlink())
            continue
        place.mkdir() if path.is_dir() else place.touch()
        subprocess.run(["mount", "--bind", "-o", "ro", path, place], check=True)
    print("ready", flush=True)
    sys.stdin.read()
