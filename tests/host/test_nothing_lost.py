"""Clearing, replacing and racing lose nothing of the user's."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ptebuild
from tests.host.records import artifact, manifest, write_output
from toolchain import api
from toolchain.output.folder import require_replaceable
from toolchain.output.verify import verify_folder
from toolchain.pipeline.rebuild import Rebuilt


@pytest.mark.parametrize("flags", [("--clear", "all"), ("--trim", "1")])
def test_the_cache_removes_only_what_it_made(project, flags):
    own = ["logs/train.log", "downloads/thesis.pdf", "stages/notes/a.txt", "qnn/2.51/libQnnHtp.so"]
    ours = [f"downloads/{'a' * 64}", f"stages/{'b' * 64}/entry.json"]
    for name in own + ours:
        (project.cache / name).parent.mkdir(parents=True, exist_ok=True)
        (project.cache / name).write_text("some bytes")
    project.run("cache", *flags)
    assert [name for name in own + ours if (project.cache / name).exists()] == own


@pytest.mark.parametrize("version", ["0.1.0", ptebuild.__version__])
def test_a_failed_rebuild_gives_a_safe_command_for_its_release(tmp_path, monkeypatch, version):
    builder = {"version": version, "worker_sha256": "7" * 64}
    folder = write_output(tmp_path / "my dist", manifest(builder=builder))
    different = [Rebuilt("net-cpu.pte", "different", "other bytes")]
    monkeypatch.setattr(api, "rebuild_output", lambda *_, **__: different)
    with pytest.raises(ptebuild.VerificationError) as raised:
        ptebuild.verify(folder, rebuild=True)
    advice = str(raised.value).splitlines()[-1]
    command = shlex.split(advice.split("`")[1])
    if version == ptebuild.__version__:
        assert command[-2] == "--out" and not Path(command[-1]).exists()
    else:
        assert advice.startswith("ptebuild 0.1.0 made this output")
        assert command[-5:] == ["ptebuild==0.1.0", "ptebuild", "verify", str(folder), "--rebuild"]


def test_builds_with_different_caches_take_turns_at_one_output(tmp_path):
    def build(number):
        require_replaceable(tmp_path, "net")
        write_output(tmp_path, manifest(artifact(f"t{number}")))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(build, range(24)))
    assert [path.name for path in tmp_path.iterdir()] == ["net"]
    assert len(verify_folder(tmp_path / "net").artifacts) == 1


def test_a_link_back_up_leaves_the_lock_current(project):
    (project.folder / "data/up").symlink_to("..")
    project.run("lock", project.recipe(), "--offline")
    project.run("lock", "small.yaml", "--locked")


def test_any_other_link_to_the_lock_is_named(project, tmp_path):
    (tmp_path / "far/photos").mkdir(parents=True)
    (tmp_path / "far/photos/project").symlink_to(project.folder)
    recipe = project.recipe(data={"source": {"path": str(tmp_path / "far/photos")}})
    assert "leads to the folder that holds the lock" in project.run("lock", recipe, status=2).stderr


def test_an_empty_folder_changes_the_hash(project):
    project.run("lock", project.recipe(), "--offline")
    (project.folder / "data/._note.txt").touch()
    project.run("lock", "small.yaml", "--locked")
    (project.folder / "data/aardvark").mkdir()
    assert "data.sha256" in project.run("lock", "small.yaml", "--locked", status=2).stderr
