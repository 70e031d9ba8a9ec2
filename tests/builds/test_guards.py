"""Leaks, hangs, crashes and interrupts, with loaders that really have the fault."""

import re
import signal
import subprocess
import time

import pytest

from tests.marks import docker_is_slow
from tests.project import COMMAND, CPU, FP32


def faulty(project, fault, *, samples=60, in_stage=False, target=FP32, **limits):
    args = {"fault": fault, "in_stage": in_stage}
    data = {"loader": "loaders.py:Faulty", "args": args, "calibration": samples, "evaluation": 0}
    project.recipe(data=data, limits=limits, targets={"cpu": target})


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_descriptor_leak_is_stopped_with_its_rate_and_its_files(project, executor):
    faulty(project, "leak_files")
    said = project.build(executor=executor, status=1).stderr
    assert "leaks 2.0 file descriptors a sample" in said and "note.txt" in said
    assert project.manifest("small.failed")["run"]["peak_open_files"] < 1024 / 3


@pytest.mark.slow
def test_a_bounded_cache_trips_no_guard(project):
    faulty(project, "bounded_cache", samples=150)
    project.build()
    assert not [it for it in project.manifest()["run"]["warnings"] if "grows" in it]


@pytest.mark.parametrize(
    ("fault", "pattern"),
    [
        ("forget_to_close", r"ResourceWarning: unclosed file .*note\.txt"),
        ("leak_native_memory", r"memory grows steadily, by (1\.9|2\.0)\d MiB a sample"),
    ],
)
@docker_is_slow
@pytest.mark.slow
def test_what_does_no_harm_yet_goes_on_the_record(project, executor, fault, pattern):
    faulty(project, fault)
    (project.folder / "nets.py").write_text("def small(): raise KeyError('the draw is enough')")
    assert re.search(pattern, project.build(executor=executor, status=1).stderr)
    assert re.search(pattern, project.manifest("small.failed")["run"]["warnings"][0])


@pytest.mark.slow
def test_passing_the_memory_limit_stops_the_build(project, executor):
    faulty(project, "eat_memory", samples=200, memory="1.5GiB")
    said = project.build("--jobs", "1", executor=executor, status=1).stderr
    assert re.search(r"draw failed at sample \d+: .*`limits.memory`", said)
    assert re.search(r"grows steadily, by 3[12]\.\d\d MiB a sample", said)
    assert project.leftovers() == []


@pytest.mark.slow
def test_jobs_that_do_not_fit_the_memory_limit_together_run_alone(project):
    target = CPU | {"observer": "min-max"}
    faulty(project, "hold_memory", samples=16, in_stage=True, target=target, memory="2.3GiB")
    assert "one job at a time" in project.build("--jobs", "2").stderr


def test_a_hang_that_holds_the_gil_shows_every_thread(project, executor):
    faulty(project, "hang_holding_the_gil", stall_timeout="3s")
    said = project.build(executor=executor, status=1).stderr
    assert re.search(r"draw failed at sample \d+: it hangs", said)
    assert "in hang_holding_the_gil" in said and "in wait_in_a_thread" in said
    assert project.leftovers() == []


@docker_is_slow
@pytest.mark.slow
def test_a_busy_stage_is_stopped_at_its_timeout(project, executor):
    faulty(project, "spin", stage_timeout="12s", stall_timeout="3s")
    said = project.build(executor=executor, status=1).stderr
    assert "limits.stage_timeout" in said and "it hangs" not in said
    assert project.leftovers() == []


@docker_is_slow
@pytest.mark.slow
def test_a_crash_names_the_signal_the_stage_and_the_sample(project, executor):
    faulty(project, "crash", in_stage=True, target=CPU | {"observer": "min-max"})
    said = project.build("--jobs", "2", executor=executor, status=1).stderr
    assert re.search(r"trace failed at sample \d+: the process was killed by SIGSEGV", said)
    assert "in crash" in said


def test_an_exception_keeps_its_class_and_its_errno(project):
    faulty(project, "raise_errno")
    said = project.build(status=1).stderr
    assert re.search(r"draw failed at sample \d+: FileNotFoundError: \[Errno 2\].*ENOENT", said)
    assert "Traceback" in (project.folder / "dist/small.failed/build.log").read_text()


@pytest.mark.slow
def test_a_loader_that_is_not_repeatable_is_refused(project):
    faulty(project, "depend_on_the_clock", target=CPU)
    assert "gave other tensors for this sample" in project.build(status=1).stderr


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_an_interrupt_leaves_nothing_but_the_earlier_output(warm, executor, number, status):
    faulty(warm, "spin")
    command = [*COMMAND, "build", "small.yaml", "--executor", executor]
    with subprocess.Popen(command, cwd=warm.folder, env=warm.environment) as process:
        try:
            wait_until(lambda: any(warm.cache.glob("tmp/*/home/spinning")))
            assert len(warm.processes()) >= 4
            process.send_signal(number)
            assert process.wait(60) == status
        finally:
            process.kill()
    if number == signal.SIGKILL:
        wait_until(
            lambda: not warm.processes() and (executor == "native" or not warm.containers()), 30
        )
        warm.run("doctor")  # any later use of the cache sweeps it
    assert warm.leftovers() == [] and (executor == "native" or warm.containers() == [])
    warm.run("verify", "dist/small")
