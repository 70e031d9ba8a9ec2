"""The worker's first process. It stays small and free of torch, so it outlives any fault.

supervisor -> launcher (imports once) -> one process a task -> helpers for samples
"""

import json
import os
import resource
import select
import signal
import sys
import time

from toolchain.protocol import LOG_FILE
from toolchain.protocol.events import Event, Failure, Limits, Settings, Usage
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.process import system
from toolchain.worker.process.json_lines import LineReader, write_line
from toolchain.worker.process.launcher import launch_tasks
from toolchain.worker.process.messages import Message
from toolchain.worker.process.watchdog import Watchdog, Watched

_TICK_SECONDS = 0.25


def supervise(settings: Settings, work: WorkFolder) -> None:
    limits = settings["limits"]
    _apply_limits(limits)
    # Libraries print to standard output, so the events get a descriptor of their own.
    to_host = os.dup(1)
    log = os.open(work / LOG_FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    system.adopt_orphans()
    work.stacks.mkdir()
    (tasks_in, tasks_out), (messages_in, messages_out) = os.pipe(), os.pipe()

    def become_launcher() -> None:
        for descriptor in (to_host, tasks_out, messages_in):
            os.close(descriptor)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        launch_tasks(tasks_in, messages_out, settings, work)

    launcher = system.fork(become_launcher)
    os.close(tasks_in)
    os.close(messages_out)
    try:
        watchdog = Watchdog(limits, launcher, work.stacks)
        _Supervisor(watchdog, work, to_host, tasks_out).serve(messages_in)
    except (EOFError, BrokenPipeError):
        pass  # the host hung up or died, or the launcher is gone
    finally:
        while others := system.family(os.getpid(), system.all_processes())[1:]:
            system.send_signal(others, signal.SIGKILL)
            time.sleep(0.01)
            list(system.exited_children())


def _apply_limits(limits: Limits) -> None:
    wanted, (_, allowed) = limits["open_files"], resource.getrlimit(resource.RLIMIT_NOFILE)
    if wanted > allowed:
        sys.exit(f"limits.open_files is {wanted}, and this host allows {allowed}; lower it")
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, wanted))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.umask(0o022)


class _Supervisor:
    def __init__(
        self, watchdog: Watchdog, work: WorkFolder, to_host: int, to_launcher: int
    ) -> None:
        self.watchdog = watchdog
        self.work = work
        self.to_host = to_host
        self.to_launcher = to_launcher

    def serve(self, messages_in: int) -> None:
        host, messages = LineReader(0), LineReader(messages_in)
        next_check = 0.0
        while True:
            ready, _, _ = select.select([host, messages], [], [], _TICK_SECONDS)
            for task in host.read() if host in ready else []:
                # By file: a long task must not block on a launcher that is busy importing.
                file = self.work.task_file(task["id"])
                file.parent.mkdir(parents=True)
                file.write_text(json.dumps(task))
                self.watchdog.tasks[task["id"]] = Watched(task["id"])
                write_line(self.to_launcher, task["id"])
            try:
                for message in messages.read() if messages in ready else []:
                    self.take(message)
            except EOFError:
                _, status = os.waitpid(self.watchdog.launcher, 0)
                for watched in list(self.watchdog.tasks.values()):
                    self.finish(watched, self.watchdog.explain_death(watched, status, None))
                raise
            if time.monotonic() >= next_check:
                for watched, failure in self.watchdog.check():
                    self.finish(watched, failure)
                next_check = time.monotonic() + _TICK_SECONDS

    def take(self, message: Message) -> None:
        if not (watched := self.watchdog.tasks.get(message["task"])):
            return
        watched.last_sign_of_life = time.monotonic()
        watched.peak_open_files = max(watched.peak_open_files, message.get("open_files", 0))
        match message["kind"]:
            case "started":
                watched.pid = message["pid"]
            case "sample":
                watched.samples[message["pid"]] = message["text"]
            case "warning":
                watched.warn(message["text"] or "")
            case "growth":
                watched.growth = message["text"]
            case "progress":
                done, total = message["done"], message["total"]
                event = Event(task=watched.id, kind="progress", done=done, total=total)
                write_line(self.to_host, event)
            case "ended":
                ending = json.loads(self.work.ending_file(watched.id).read_text())
                watched.peak_memory = max(watched.peak_memory, ending["peak_memory_bytes"])
                self.finish(watched, ending["failure"])
            case "died":
                failure = self.watchdog.explain_death(watched, message["status"], message["pid"])
                self.finish(watched, failure)

    def finish(self, watched: Watched, failure: Failure | None) -> None:
        del self.watchdog.tasks[watched.id]
        if watched.pid:
            family = system.family(watched.pid, system.all_processes())
            system.send_signal(family, signal.SIGKILL)
        if failure:
            with (self.work / LOG_FILE).open("a") as log:
                log.write(f"task {watched.id} failed: {failure['message']}\n")
        usage = Usage(
            seconds=round(time.monotonic() - watched.started, 2),
            peak_open_files=watched.peak_open_files,
            peak_memory_bytes=watched.peak_memory,
            warnings=watched.warnings,
        )
        event = Event(task=watched.id, kind="finished", usage=usage, failure=failure)
        write_line(self.to_host, event)
