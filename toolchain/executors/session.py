"""One running worker, shared by the threads that give it tasks."""

import json
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from toolchain.environment.prefix import Installer
from toolchain.executors.base import Channel, Executor, Launch
from toolchain.progress import Update
from toolchain.protocol import LOG_FILE
from toolchain.protocol.events import Event, Task

GRACE_SECONDS = 2


class Session:
    def __init__(self, channel: Channel, launch: Launch) -> None:
        self._channel = channel
        self._log = launch.work / LOG_FILE
        self._inboxes: dict[int, queue.SimpleQueue[Event | None]] = {}
        self._guard = threading.Lock()
        self._has_ended = False

    def run(self, task: Task, update: Update) -> Event:
        """Wait for the task's `finished` event."""
        inbox: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        with self._guard:
            self._inboxes[task["id"]] = inbox
            if self._has_ended:
                inbox.put(None)
            else:
                with suppress(ConnectionError):  # `listen` sees the end too, and reports it
                    self._channel.send(json.dumps(task).encode() + b"\n")
        while event := inbox.get():
            if event["kind"] == "finished":
                return event
            update(event["done"], event["total"])
        last_words = "\n".join(self._log.read_text("utf-8", "replace").splitlines()[-5:])
        message = f"the worker ended without a result. Its last words:\n{last_words}"
        return Event(
            task=task["id"], kind="finished", failure={"kind": "halted", "message": message}
        )

    def listen(self) -> None:
        pending = b""
        try:
            with suppress(ConnectionError):
                for piece in self._channel.receive():
                    *lines, pending = (pending + piece).split(b"\n")
                    for line in lines:
                        event: Event = json.loads(line)
                        self._inboxes[event["task"]].put(event)
        finally:
            with self._guard:
                self._has_ended = True
                for inbox in self._inboxes.values():
                    inbox.put(None)

    def stop_sending(self) -> None:
        with self._guard:
            self._has_ended = True


@contextmanager
def open_session(executor: Executor, installer: Installer, launch: Launch) -> Iterator[Session]:
    with executor.start(installer, launch) as channel:
        session = Session(channel, launch)
        listener = threading.Thread(target=session.listen, daemon=True)
        listener.start()
        try:
            yield session
        finally:
            session.stop_sending()
            channel.hang_up()
            listener.join(GRACE_SECONDS)
