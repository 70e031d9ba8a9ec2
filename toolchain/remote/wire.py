"""Messages over a pair of pipes: a line of JSON each, and maybe some bytes after it.

This runs at the far end before anything is installed, so it imports only Python's own modules.
"""

import json
import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Message = dict[str, Any]

PATIENCE_SECONDS = 60
_MESSAGES_IN_FLIGHT = 16
_BYTES_AT_ONCE = 1 << 18
_BEAT = b"\n"


class Channel:
    """Raises ConnectionAbortedError once the other end has gone, or has been silent for too long.

    Threads do the reading and the writing, since a pipe to a dead network blocks for hours.
    """

    def __init__(self, reading: int, writing: int, patience: float = PATIENCE_SECONDS) -> None:
        self.on_other: Callable[[Message], None] = lambda message: None
        self.on_loss: Callable[[], None] = lambda: None
        self._inbox = queue.Queue[Message](_MESSAGES_IN_FLIGHT)
        self._outbox = queue.Queue[bytes](_MESSAGES_IN_FLIGHT)
        self._is_lost, self._is_closing = threading.Event(), threading.Event()
        self._tick, self._silent_ticks = patience / 60, 0
        for work, arguments in (
            (self._read, [reading]),
            (self._write, [writing]),
            (self._watch, []),
        ):
            threading.Thread(target=work, args=arguments, daemon=True).start()

    def send(self, kind: str, content: bytes = b"", **values: Any) -> None:
        line = json.dumps({"kind": kind, "length": len(content), **values})
        while not self._is_lost.is_set():
            with suppress(queue.Full):
                return self._outbox.put(line.encode() + b"\n" + content, timeout=0.1)
        raise ConnectionAbortedError

    def receive(self, *kinds: str) -> Message:
        """Messages of other kinds go to `on_other` meanwhile."""
        while True:
            was_lost = self._is_lost.is_set()
            try:
                message = self._inbox.get(timeout=0.1)
            except queue.Empty:
                if was_lost:
                    raise ConnectionAbortedError from None
                continue
            if message["kind"] in kinds:
                return message
            self.on_other(message)

    def close(self) -> None:
        """What has been sent is still written, and what arrives is dropped."""
        self._is_closing.set()
        with suppress(queue.Full):
            self._outbox.put_nowait(_BEAT)

    @property
    def is_lost(self) -> bool:
        return self._is_lost.is_set()

    def _read(self, descriptor: int) -> None:
        held = bytearray()

        def fill() -> None:
            if not (more := os.read(descriptor, _BYTES_AT_ONCE)):
                raise EOFError
            self._silent_ticks = 0
            held.extend(more)

        with suppress(EOFError, OSError, ValueError):
            while True:
                while (end := held.find(b"\n") + 1) == 0:
                    fill()
                message = json.loads(held[:end]) if end > 1 else {"length": 0}
                while len(held) < (stop := end + message["length"]):
                    fill()
                if "kind" in message:
                    self._deliver(message | {"content": bytes(held[end:stop])})
                del held[:stop]
        os.close(descriptor)
        self._lose()

    def _deliver(self, message: Message) -> None:
        while not self._is_closing.is_set():
            self._silent_ticks = 0  # the delay is this end's own
            with suppress(queue.Full):
                return self._inbox.put(message, timeout=self._tick)

    def _write(self, descriptor: int) -> None:
        with suppress(OSError):
            while not (self._is_closing.is_set() and self._outbox.empty()):
                try:
                    rest = memoryview(self._outbox.get(timeout=5 * self._tick))
                except queue.Empty:
                    rest = memoryview(_BEAT)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
        os.close(descriptor)

    def _watch(self) -> None:
        """It counts, and reads no clock, so a laptop that wakes up does not blame the other end."""
        while self._silent_ticks < 60 and not self._is_lost.is_set():
            time.sleep(self._tick)
            self._silent_ticks += 1
        self._lose()

    def _lose(self) -> None:
        if not self._is_lost.is_set():
            self.on_loss()
            self._is_lost.set()
