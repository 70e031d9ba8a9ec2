"""`--remote`, through a real ssh and sshd. The far end has no network, and no pip."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys

import pytest

from tests.builds.hub_recipes import in_python
from tests.phone.stand_in import wait_until
from tests.project import CPU, FP32, NPU, Project
from tests.remote import arm_laptop
from tests.remote.builder import builder, unpack_sshd, why_not_here
from toolchain.store.hashing import sha256_of

slow = pytest.mark.slow
MB = 10**6
REMOTE, NATIVE = ("--remote", "builder"), ("--executor", "native")
ODD_NAME = 'it\'s $(touch owned) `a` "é"; *'
SLOW_NET = """
import nets, time

def build():
    time.sleep(4)
    return nets.small()
"""
SERVER = """
import base64, http.server
KNOWN = {"/hub": "Bearer hf_s3cret", "/url": "Basic " + base64.b64encode(b"me:s3cret").decode()}
class Guarded(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        is_known = self.headers["Authorization"] == KNOWN[self.path[:4]]
        self.send_response(200 if is_known else 401)
        self.end_headers()
        self.wfile.write(self.path.encode())
server = http.server.HTTPServer(("127.0.0.1", 8000), Guarded)
print(flush=True)
server.serve_forever()
"""


@pytest.fixture(scope="session")
def programs(once):
    if why := why_not_here():
        pytest.skip(why)
    return once("sshd", lambda it: unpack_sshd(it.folder / "programs")).folder / "programs"


@pytest.fixture
def far(programs, new_project, tmp_path, built):
    """`built` has fetched all that it needs."""
    with builder(tmp_path / "ssh", programs, new_project(tmp_path / "far").cache) as it:
        yield it
        wait_until(lambda: not it.processes(), seconds=20)
    assert not [*(it.cache / "tmp").glob("*")] and not [*tmp_path.rglob("owned")]


@pytest.fixture
def laptop(far, tmp_path, once):
    """Its cache starts empty, but for the libraries that an earlier test has fetched."""
    (cache := tmp_path / "near").mkdir()
    for part in ("releases", "mutexes"):
        (shared := once("releases", lambda _: None).cache / f"near {part}").mkdir(exist_ok=True)
        (cache / part).symlink_to(shared)
    return Project(tmp_path / ODD_NAME, cache, {"PATH": far.path})


@pytest.fixture(params=["x86-64", "arm"])
def any_laptop(request, laptop, once):
    if request.param == "arm":
        if not shutil.which("qemu-aarch64"):
            pytest.skip("needs qemu-aarch64, from Debian's qemu-user")
        folder = once("arm-laptop", lambda it: arm_laptop.install(it.folder)).folder
        laptop.command = [folder / "python", "-m", "ptebuild"]
        (laptop.cache / "releases").unlink()
        assert "Linux on aarch64. Add `--remote" in laptop.run("doctor", status=1).stdout
    return laptop


def contents(output):
    """All that does not tell of the run."""
    files = {it.relative_to(output).as_posix(): it for it in output.rglob("*") if it.is_file()}
    manifest = json.loads(files.pop("manifest.json").read_text()) | {"run": None}
    return manifest, {name: sha256_of(it) for name, it in files.items() if name != "SHA256SUMS"}


def started(laptop, until, *flags, **options):
    command = [*laptop.command, "build", "small.yaml", *REMOTE, *flags]
    piped = {"stderr": subprocess.PIPE, "text": True, "env": laptop.environment}
    process = subprocess.Popen(command, cwd=laptop.folder, **piped, **options)
    assert any(line.startswith(until) for line in process.stderr)
    return process


def test_the_output_is_a_local_builds(laptop, far, built):
    laptop.recipe(targets={"npu": NPU, "cpu": CPU, "float": FP32})
    shutil.copytree(built.cache / "stages", far.cache / "stages")
    said = laptop.build(*REMOTE)
    assert contents(laptop.folder / "dist/small") == contents(built.folder / "dist/small")
    assert (laptop.folder / "small.lock").read_text() == (built.folder / "small.lock").read_text()
    assert "Wrote small.lock." in said.stderr and said.stdout.splitlines()[-1].startswith(
        "dist/small:"
    )
    assert (laptop.private_folder() / "report.html").is_file() and not [
        *far.cache.glob("reports/*")
    ]
    assert not [it for it in ("environments", "qnn", "unpacked") if (laptop.cache / it).exists()]
    assert (far.cache / "uploads").stat().st_mode & 0o077 == 0


@slow
def test_a_build_goes_on_after_each_cut(any_laptop, far, project):
    laptop = any_laptop
    for each in (laptop, project):
        (each.folder / "slow.py").write_text(SLOW_NET)
        each.recipe(model={"factory": "slow.py:build"}, targets={"npu": NPU, "cpu": CPU})
    laptop.run("lock", "small.yaml", *REMOTE)
    for each in (laptop, project):
        (each.folder / "data" / ODD_NAME).write_bytes(random.Random(0).randbytes(30 * MB))
        (each.folder / "data/empty").mkdir()
        (each.folder / "data/.DS_Store").write_text(str(each.folder))
    project.build()

    far.cut_after(up=20 * MB)
    assert "connection to builder was lost" in laptop.build(*REMOTE, status=1).stderr
    wait_until(lambda: not far.processes(), seconds=20)
    far.cut_after()
    with started(laptop, "plan", "--executor", "native") as process:
        assert far.processes()
        far.relay().kill()
        assert "stopped after" in process.stderr.read() and process.wait() == 1
    wait_until(lambda: not far.processes(), seconds=20)
    assert 10 * MB < far.connections()[-1][0] < 17 * MB and not (laptop.folder / "dist").exists()

    laptop.build(*REMOTE)
    assert {"draw", "trace"}.isdisjoint(laptop.stages_run()) and "lower" in laptop.stages_run()
    assert contents(laptop.folder / "dist/small") == contents(project.folder / "dist/small")

    before = len(far.connections())
    assert "upload" not in laptop.build(*REMOTE).stderr and laptop.stages_run() == []
    ((up, down),) = far.connections()[before:]
    assert up < MB / 10 and down < MB / 10
    (laptop.folder / "data/new.txt").write_text("new")
    assert (
        "draw" in laptop.build(*REMOTE, "--explain").stdout and far.connections()[-1][0] < MB / 10
    )


@slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(laptop, far, built, executor, number):
    built.run("fetch", "small.yaml", "--executor", executor)
    (laptop.folder / "slow.py").write_text(SLOW_NET)
    laptop.recipe(model={"factory": "slow.py:build"})
    with started(laptop, "trace", "--executor", executor, start_new_session=True) as process:
        # A terminal sends Ctrl-C to ssh too.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        assert "Traceback" not in process.stderr.read() and process.wait() == 128 + number
    wait_until(lambda: not far.processes(), seconds=20)
    assert executor == "native" or not Project(laptop.folder, far.cache).containers()


@slow
def test_a_network_that_falls_silent_ends_both_sides(laptop, far):
    (laptop.folder / "slow.py").write_text(SLOW_NET.replace("(4)", "(600)"))
    laptop.recipe(model={"factory": "slow.py:build"})
    with started(laptop, "trace", *NATIVE) as process:
        (relay := far.relay()).suspend()
        try:
            assert process.wait(90) == 1
            wait_until(lambda: not far.processes(), seconds=20)
        finally:
            relay.kill()
        assert "was lost" in process.stderr.read()


@slow
def test_failures_have_the_laptops_paths_and_replace_nothing(laptop, far):
    laptop.recipe()
    assert "small.lock does not exist" in laptop.build(*REMOTE, "--locked", status=2).stderr
    laptop.build(*REMOTE)
    good = contents(laptop.folder / "dist/small")
    laptop.recipe(gates={"max_size": 10})
    said = laptop.build(*REMOTE, status=4).stderr
    assert "The report: dist/small.failed/report.html" in said and str(far.cache) not in said
    assert laptop.manifest("small.failed") and contents(laptop.folder / "dist/small") == good
    laptop.recipe(model={"factory": "nets.py:absent"}, data={"private": True})
    said = laptop.build(*REMOTE, status=2).stderr
    assert f"The full log: {laptop.private_folder()}/build.log" in said and laptop.log()
    (far.folder / "known_hosts").write_text(f"builder {(far.folder / 'user.pub').read_text()}")
    assert "Host key verification failed" in laptop.build(*REMOTE, status=1).stderr


@slow
def test_a_damaged_copy_is_sent_again(laptop, far):
    laptop.recipe()
    laptop.run("lock", "small.yaml", *REMOTE)
    (copy,) = far.cache.glob("uploads/*/data/note.txt")
    copy.write_text("damaged")
    assert "upload data" in laptop.run("lock", "small.yaml", "--locked", *REMOTE).stderr
    assert copy.read_text() == (laptop.folder / "data/note.txt").read_text()


@slow
def test_two_people_at_once(laptop, far, tmp_path):
    other = Project(tmp_path / "other", tmp_path / "other cache", laptop.variables)
    (other.folder / "data/more.txt").write_text("Its other file is also in the first one's data.")
    for each in (laptop, other):
        (each.folder / "slow.py").write_text(SLOW_NET)
        each.recipe(model={"factory": "slow.py:build"})
    shutil.copytree(laptop.cache / "releases", other.cache / "releases")
    with started(laptop, "draw", "--executor", "native") as first:
        other.build(*REMOTE)
        assert "error" not in first.stderr.read() and first.wait() == 0
    assert laptop.hashes() == other.hashes()


@slow
def test_urls_are_fetched_there_and_no_credential_stays(laptop, far):
    files = {"one": {"url": "http://me:s3cret@127.0.0.1:8000/url"}}
    files["two"] = {"url": "https://huggingface.co/hub/repository/resolve/main/a.bin"}
    laptop.recipe(data={"files": files})
    laptop.variables |= {"HF_ENDPOINT": "http://127.0.0.1:8000", "HF_TOKEN": "hf_s3cret"}
    laptop.variables["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = ""
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*far.inside, sys.executable, "-c", SERVER], **quiet) as server:
        try:
            server.stdout.readline()
            laptop.run("lock", "small.yaml", *REMOTE)
        finally:
            server.kill()
    assert (
        json.loads((laptop.folder / "small.lock").read_text())["sources"]["data.one"]["size"] == 4
    )
    kept = [it for top in (far.cache, far.folder) for it in top.rglob("*") if it.is_file()]
    assert kept and not [it for it in kept if b"s3cret" in it.read_bytes()]


@slow
def test_run_and_rebuild(laptop, far, project):
    in_python(laptop.folder, "task_nets.py", "data")
    data = {"loader": "detection", "args": {"size": 64, "normalize": "none"}, "private": True}
    task = {"name": "object-detection", "layout": "yolo"}
    laptop.recipe(model={"factory": "task_nets.py:Squares", "task": task}, data=data)
    shutil.copytree(laptop.folder, project.folder, dirs_exist_ok=True)
    project.run("fetch", "small.yaml", "--executor", "native")  # the far end has no network
    shutil.copy(project.folder / "small.lock", laptop.folder)
    laptop.variables["PTEBUILD_REMOTE"] = "builder"
    laptop.build()
    assert "identical" in laptop.run("verify", "dist/small", "--rebuild", *NATIVE).stdout
    said = laptop.run("run", "dist/small", "data/0.png", *NATIVE).stdout
    assert (
        "[64, 0, 128, 64]" in said
        and "Wrote 0-boxes.jpg." in said
        and (laptop.folder / "0-boxes.jpg").is_file()
    )
    said = laptop.run(
        "run", "dist/small", ".bashrc", *NATIVE, status=2
    ).stderr  # the far end has one
    assert "there is no file" in said and not (laptop.cache / "environments").exists()
