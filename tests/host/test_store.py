"""The cache: hashing, damaged entries, temporary folders and trimming."""

import io
import os
import platform
import subprocess
import sys
import tarfile
import unicodedata

import pytest

import ptebuild
from tests.host.fault_server import FaultServer
from toolchain.catalog.backends.qnn import SDK
from toolchain.environment.sdk import link_sdk
from toolchain.errors import SourceError, UsageError
from toolchain.executors.choose import available_cores
from toolchain.machine.housekeeping import trim_cache
from toolchain.progress import Progress
from toolchain.recipe.source import Source
from toolchain.store import hashing
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore


@pytest.fixture
def store(tmp_path):
    return SourceStore(Cache(tmp_path / "cache"), Progress())


def test_an_unchanged_file_is_not_read_again_yet_a_disguised_edit_is_seen(
    store, tmp_path, monkeypatch
):
    monkeypatch.setattr(hashing, "SETTLE_NS", 0)
    read, sha256_of = [], hashing.sha256_of
    monkeypatch.setattr(
        hashing, "sha256_of", lambda path: read.append(path.name) or sha256_of(path)
    )
    (folder := tmp_path / "data").mkdir()
    for name in "ab":
        (folder / name).write_text("same")
    first = store.local("data", folder, None)
    assert store.local("data", folder, None) == first and sorted(read) == ["a", "b"]
    before = (folder / "a").stat()
    while (folder / "a").stat().st_ctime_ns == before.st_ctime_ns:
        (folder / "a").write_text("else")
        os.utime(folder / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert store.local("data", folder, None) != first and read[2:] == ["a"]


def test_a_folders_hash_follows_names_and_content_only(store, tmp_path):
    def hashed(name, files):
        for file, text in files.items():
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / file).write_text(text)
        return store.local("data", tmp_path / name, None).content.sha256

    plain = hashed("plain", {"é/a": "1", "b": "2"})
    mac = {"b": "2", unicodedata.normalize("NFD", "é/a"): "1", "._b": "", "__MACOSX/b": ""}
    assert hashed("mac", mac) == plain
    assert hashed("swapped", {"é/a": "2", "b": "1"}) != plain
    (tmp_path / "plain/gone").symlink_to("nowhere")
    with pytest.raises(SourceError, match="broken link"):
        hashed("plain", {})


def test_damaged_downloads_and_trees_are_made_again(store):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo("top/file")
        member.size = 4
        tar.addfile(member, io.BytesIO(b"good"))
    with FaultServer(data=archive.getvalue()) as server:
        source = Source(url=[server.url])
        first = store.remote("data", source, None, None)
        first.path.write_bytes(b"rot")
        again = store.remote("data", source, first.content.sha256, None)
    assert again.path.read_bytes() == archive.getvalue()
    file = store.unpacked("data", again).path / "top/file"
    for damage in (lambda: file.write_text("evil"), file.unlink):
        damage()
        store.unpacked("data", again)
        assert file.read_text() == "good"


def test_a_dead_processs_scratch_is_swept_and_a_live_ones_is_not(store):
    program = (
        "import os, pathlib, sys; from toolchain.store.cache import Cache\n"
        "with Cache(pathlib.Path(sys.argv[1])).scratch(): os._exit(0)"
    )
    with store.cache.scratch() as live:
        subprocess.run([sys.executable, "-c", program, store.cache.root], check=True)
        assert len(list(live.parent.glob("*/"))) == 2
        with store.cache.scratch() as third:
            assert set(live.parent.glob("*/")) == {live, third}
    assert list(live.parent.iterdir()) == []


def test_trim_keeps_the_entries_used_last(store):
    for age, name in enumerate("abc"):
        (entry := store.cache.folder("stages") / (name * 64)).mkdir()
        (entry / "file").write_bytes(bytes(100))
        os.utime(entry, (0, 1000 - age))
    trim_cache(store.cache, 250)
    assert {entry.name for entry in store.cache.folder("stages").iterdir()} == {"a" * 64, "b" * 64}


def test_the_cache_command_lists_and_clears(project):
    (entry := project.cache / "stages" / ("a" * 64)).mkdir(parents=True)
    (entry / "file").write_bytes(bytes(50_000))
    assert " kB" in project.run("cache").stdout
    assert "did you mean 'stages'" in project.run("cache", "--clear", "stage", status=2).stderr
    assert " kB" not in project.run("cache", "--clear", "stages").stdout


def test_doctor_gives_remedies(project):
    (project.folder / "file").touch()
    project.variables = {
        "DOCKER_HOST": f"unix://{project.folder}/no.sock",
        "PTEBUILD_CACHE_DIR": str(project.folder / "file/cache"),
    }
    said = project.run("doctor", status=1).stdout
    assert "Start a local Docker engine" in said and "Set PTEBUILD_CACHE_DIR" in said


def test_the_sdk_is_found_under_its_wrappers(tmp_path):
    libraries = tmp_path / "zip/qairt/2.51.0.260929" / SDK.libraries
    libraries.mkdir(parents=True)
    with pytest.raises(UsageError, match="holds 0 copies"):
        link_sdk(SDK, tmp_path / "zip", tmp_path / "root")
    (libraries / "libQnnHtp.so").touch()
    link_sdk(SDK, tmp_path / "zip", tmp_path / "root")
    assert (tmp_path / "root" / SDK.libraries).resolve() == libraries


def test_jobs_stay_within_the_cpu_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    for quota, cores in (("max 100000", 16), ("250000 100000", 3), ("5000 100000", 1)):
        (tmp_path / "cpu.max").write_text(quota)
        assert available_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("system", "machine"), [("Darwin", "arm64"), ("Windows", "AMD64"), ("Linux", "aarch64")]
)
def test_other_platforms_are_told_what_works(project, monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    with pytest.raises(
        UsageError, match=f"this is {system} on {machine}. Add `--remote.*GitHub action"
    ):
        ptebuild.build("resnet18", out=project.folder / "dist")
