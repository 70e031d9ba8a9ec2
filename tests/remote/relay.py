"""ssh's ProxyCommand: relay.py PORT FOLDER. It counts the bytes, and cuts where FOLDER/cut says."""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches it too, and must print nothing
peer, folder = socket.create_connection(("127.0.0.1", int(sys.argv[1]))), Path(sys.argv[2])
cut = json.loads((folder / "cut").read_text()) if (folder / "cut").exists() else {}
counts, has_ended = {"pid": os.getpid(), "up": 0, "down": 0}, threading.Event()
note = folder / f"connection-{len([*folder.glob('connection-*')]):03}-{os.getpid()}"


def carry(way, read, write):
    with suppress(OSError), open(f"{note}.{way}".replace("connection-", "bytes-"), "wb", 0) as log:  # noqa: PTH123
        while counts[way] < cut.get(way, 2**60) and (piece := read(65536)):
            write(piece)
            counts[way] += len(piece)
            log.truncate(counts[way])
    has_ended.set()


note.write_text(str(os.getpid()))
out = open(1, "wb")  # noqa: SIM115
for ends in (
    ("up", lambda count: os.read(0, count), peer.sendall),
    ("down", peer.recv, lambda piece: (out.write(piece), out.flush())),
):
    threading.Thread(target=carry, args=ends, daemon=True).start()
has_ended.wait()
os._exit(0)
