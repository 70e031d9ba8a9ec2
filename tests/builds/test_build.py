"""The main job, on both backends and both executors."""

import hashlib
import json
import os
import random
import re
import shutil
import struct
import subprocess

import jsonschema
import pytest

import ptebuild
from tests.docs import ROOT, blocks
from tests.marks import docker_is_slow
from tests.project import CPU, FP32, NPU
from tests.voc_tree import png, write_voc
from toolchain.store.cache import Cache

VOC_ARGS = {"split": "val", "size": [16, 16], "normalize": "imagenet"}


def test_the_bytes_are_those_of_other_machines(built):
    """A release has one set of bytes. Change these only on purpose, and not within a release."""
    assert {target: sha256[:12] for target, sha256 in built.hashes().items()} == {
        "npu": "2159352d03e8",
        "cpu": "30464df1df29",
        "float": "5d5558752ad2",
    }


def test_the_output_follows_the_contract(built):
    folder, manifest = built.folder / "dist/small", built.manifest()
    assert [it["file"] for it in manifest["artifacts"]] == [
        "small-npu-SM8550.pte",
        "small-cpu.pte",
        "small-float.pte",
    ]
    assert (manifest["format"], manifest["name"], manifest["seed"]) == (1, "small", 0)
    assert manifest["toolchain"]["qnn"] == "2.51.0"
    calibration, evaluation = (manifest[it]["samples"] for it in ("calibration", "evaluation"))
    assert (len(calibration), len(evaluation), len({*calibration, *evaluation})) == (6, 2, 8)
    sums = (folder / "SHA256SUMS").read_text()
    for artifact in manifest["artifacts"]:
        content = (folder / artifact["file"]).read_bytes()
        assert artifact["sha256"] == hashlib.sha256(content).hexdigest()
        assert f"{artifact['sha256']}  {artifact['file']}\n" in sums
        assert (artifact["status"], artifact["bytes"]) == ("passed", len(content))
        assert artifact["partitions"] >= 1
    sqnr = {name: it["sqnr_db"] for name, it in built.artifacts().items()}
    assert 20 < sqnr["npu"] < 60 and 20 < sqnr["cpu"] < 60 and sqnr["float"] > 100
    assert manifest["run"]["open_files_limit"] == 1024
    assert 3 < manifest["run"]["peak_open_files"] < 64
    assert 2e8 < manifest["run"]["peak_memory_bytes"] < 3e9
    assert manifest["run"]["warnings"] == [] and manifest["run"]["not_isolated"]
    assert built.leftovers() == []
    jsonschema.validate(manifest, json.loads((ROOT / "docs/manifest.schema.json").read_text()))


def test_no_path_of_the_builder_is_in_the_output(built):
    for file in filter(os.path.isfile, (built.folder / "dist/small").rglob("*")):
        content = file.read_bytes()
        if file.name == "manifest.json":
            content = json.dumps(json.loads(content) | {"run": None}).encode()
        assert bytes(built.folder.parent) not in content and b"site-packages" not in content
        assert file.suffix != ".pte" or b".py" not in content


def test_docker_in_another_folder_on_one_core_gives_the_same_output(built, project, docker_engine):
    shutil.copy(built.folder / "small.yaml", project.folder)
    done = project.build("--jobs", "1", "--no-cache", executor="docker")
    assert project.manifest() | {"run": None} == built.manifest() | {"run": None}
    run = project.manifest()["run"]
    assert (run["executor"], run["not_isolated"]) == ("docker", [])
    assert "small-npu-SM8550.pte" in done.stdout and "lower npu" in done.stderr
    assert "QnnDsp" not in done.stdout + done.stderr
    assert project.leftovers() == [] and project.containers() == []


def test_the_hosts_settings_change_no_byte(built, new_project, tmp_path):
    """Also: a target built alone equals that target built after others."""
    project = new_project(tmp_path / "ein längerer Pfad, mit Leerzeichen")
    shutil.copy(built.folder / "small.yaml", project.folder)
    project.variables = {
        "OMP_NUM_THREADS": "7",
        "MKL_NUM_THREADS": "3",
        "MKL_CBWR": "AUTO",
        "ATEN_CPU_CAPABILITY": "default",
        "ONEDNN_MAX_CPU_ISA": "SSE41",
        "PYTHONHASHSEED": "77",
        "PYTHONOPTIMIZE": "1",
        "LC_ALL": "tr_TR.UTF-8",
        "TZ": "Pacific/Chatham",
        "USER": "somebody",
        "SOURCE_DATE_EPOCH": "1",
        "QNN_SDK_ROOT": "/nowhere",
        "LD_LIBRARY_PATH": "/nowhere",
    }
    one_core = {min(os.sched_getaffinity(0))}
    project.build(
        "--target", "npu", umask=0o077, preexec_fn=lambda: os.sched_setaffinity(0, one_core)
    )
    assert project.hashes() == {"npu": built.hashes()["npu"]}
    assert project.manifest()["run"]["jobs"] == 1


def test_what_the_worker_can_see_and_do(project, executor):
    project.recipe(
        data={"loader": "loaders.py:Surroundings", "evaluation": 0},
        model={"factory": "torch.nn:Identity", "outputs": ["no such output"]},
        targets={"npu": NPU},
    )
    project.variables = {"SECRET_OF_THE_HOST": "1", "LD_LIBRARY_PATH": "/of/the/host"}
    failed = project.build(executor=executor, status=2)
    assert "'no such output', and the model's outputs are: 0" in failed.stderr
    log = (project.folder / "dist/small.failed/build.log").read_text()
    seen = json.loads(re.search("surroundings (.*)", log)[1])
    assert seen["open_files"] == [1024, 1024] and seen["glibc"] == "glibc 2.39"
    assert "SECRET_OF_THE_HOST" not in seen["variables"]
    assert "/of/the/host" not in seen["variables"]["LD_LIBRARY_PATH"]
    assert seen["uid"] == os.getuid()
    if executor == "docker":
        assert seen["capabilities"] == 0 and "eth0" not in seen["interfaces"]
        assert seen["read_only"] == ["root", "data", "worker", "sdk"]


@pytest.mark.slow
def test_a_large_voc_set_opens_only_the_drawn_samples(project, docker_engine):
    write_voc(project.folder / "voc", 1449)
    data = {"source": {"path": "voc"}, "loader": "loaders.py:watched_voc", "args": VOC_ARGS}
    project.recipe(data=data | {"calibration": 100, "evaluation": 0})
    project.build(executor="docker")
    manifest = project.manifest()
    opened = set(re.findall(r"opened (\w+)\.jpg", project.log()))
    assert len(opened) == 100 and opened == set(manifest["calibration"]["samples"])
    assert manifest["run"]["peak_open_files"] < 64
    assert manifest["evaluation"]["waived"] and manifest["artifacts"][0]["sqnr_db"] is None


@docker_is_slow
def test_keeping_the_whole_voc_set_hits_errno_24(project, executor):
    write_voc(project.folder / "voc", 1449)
    project.recipe(data={"source": {"path": "voc"}, "loader": "loaders.py:keep_everything"})
    said = project.build(executor=executor, status=1).stderr
    assert "draw failed: OSError: [Errno 24] Too many open files" in said
    assert "at loaders.py:" in said and "dist/small.failed/build.log" in said


@pytest.mark.slow
def test_another_seed_and_more_samples_than_exist(built, project):
    data = {"args": {"count": 7}, "calibration": 100}
    project.recipe(seed=1, data=data, targets={"float": FP32})
    assert "there are only 7. All are used" in project.build().stderr
    manifest = project.manifest()
    assert sorted(manifest["calibration"]["samples"]) == list("0123456")
    assert manifest["evaluation"]["samples"] == []
    assert len(manifest["evaluation"]["floor_samples"]) == 2
    assert project.hashes()["float"] != built.hashes()["float"]
    project.recipe(seed=1, data=data, targets={"float": FP32}, gates={"min_sqnr_db": 10})
    assert "leaves none for the gate min_sqnr_db" in project.build(status=2).stderr


def test_without_an_engine_the_native_executor_steps_in(warm):
    warm.variables = {"DOCKER_HOST": f"unix://{warm.folder}/no.sock"}
    assert "uses the native executor" in warm.build(executor="auto").stderr
    assert warm.manifest()["run"]["executor"] == "native"
    assert "ptebuild doctor" in warm.build(executor="docker", status=1).stderr


@pytest.mark.slow
def test_lambdas_and_random_transforms_give_the_same_under_any_jobs(project):
    target = CPU | {"observer": "moving-average"}
    data = {"loader": "loaders.py:late_transforms", "calibration": 9, "evaluation": 0}
    project.recipe(data=data, targets={"cpu": target})
    project.build("--jobs", "1")
    project.build("--jobs", "4", "--no-cache", "--out", "again")
    assert project.manifest() | {"run": None} == project.manifest(out="again") | {"run": None}


@pytest.mark.slow
def test_another_user_gives_the_same_bytes(built, project, docker_engine, monkeypatch):
    shutil.copy(built.folder / "small.yaml", project.folder)
    if os.getuid():
        pytest.skip("only root can hand the work folder to another user")
    from toolchain.executors import container

    furnish = container.furnish

    def furnish_for_everyone(work, *layers):
        furnish(work, *layers)
        (work / "build.log").touch()
        for path in (work, *work.iterdir()):
            os.chown(path, 4321, 4321, follow_symlinks=False)

    monkeypatch.setattr(container, "furnish", furnish_for_everyone)
    monkeypatch.setattr(container.DockerExecutor, "try_out", lambda *_: None)
    monkeypatch.setattr(os, "getuid", lambda: 4321)
    monkeypatch.setenv("PTEBUILD_CACHE_DIR", str(project.cache))
    umask = os.umask(0)
    try:
        result = ptebuild.build(
            project.folder / "small.yaml", out=project.folder / "dist", executor="docker"
        )
    finally:
        os.umask(umask)
    assert {it.target: it.sha256 for it in result.manifest.artifacts} == built.hashes()


@pytest.mark.slow
def test_the_manuals_own_model_builds(project):
    page = ROOT / "docs/how-to/models.md"
    (project.folder / "nets.py").unlink()
    for text in (*blocks(page, "python"), blocks(page, "yaml")[0]):
        file = project.folder / text.split()[1]
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)
    (project.folder / "clips").mkdir()
    for number in range(20):
        values = (random.Random(f"{number} {at}").uniform(-1, 1) for at in range(64))
        (project.folder / f"clips/{number}.txt").write_text(" ".join(map(str, values)))
    project.build(name="keyword")
    assert project.artifacts("keyword")["cpu"]["sqnr_db"] > 20
    assert ".txt" in (project.private_folder("keyword") / "report.html").read_text()


@docker_is_slow
@pytest.mark.slow
def test_eight_orientations_behind_links_give_one_digest(project, executor):
    """The links lead out of the source, as in Hugging Face's cache."""
    pixels = [[bytes([40 * x, 60 * y, x * y]) for x in range(6)] for y in range(4)]
    (project.folder / "blobs").mkdir()
    for orientation in range(1, 9):
        rows = [row[::-1] for row in pixels] if orientation in (2, 3, 6, 7) else pixels
        rows = rows[::-1] if orientation in (3, 4, 7, 8) else rows
        rows = zip(*rows, strict=True) if orientation > 4 else rows
        exif = struct.pack(">2sHIHHHIHHI", b"MM", 42, 8, 1, 0x112, 3, 1, orientation, 0, 0)
        picture = png([b"".join(row) for row in rows], exif=exif)
        (project.folder / f"blobs/{orientation}").write_bytes(picture)
        (project.folder / f"data/{orientation}.PNG").symlink_to(f"../blobs/{orientation}")
    data = {"loader": "image-folder", "args": {"size": [4, 6], "normalize": "none"}}
    data["calibration"] = 8
    project.recipe(data=data, model={"factory": "nets.py:the_draw_is_enough"})
    assert "has no 'the_draw_is_enough'" in project.build(executor=executor, status=2).stderr
    digests = project.manifest("small.failed")["calibration"]["sample_sha256"]
    assert len(digests) == 8 and len(set(digests)) == 1


MAKE_PT2 = """
import numpy, torch, nets
model, image = nets.Small().eval(), torch.zeros(1, 3, 16, 16)
torch.export.save(torch.export.export(model, (image,)), "model.pt2")
for number in range(8):
    channels_last = (torch.rand(1, 16, 16, 3) * 4 - 2).permute(0, 3, 1, 2)
    numpy.save(f"data/{number}.npy", numpy.asfortranarray(channels_last.numpy()))
"""


@pytest.mark.slow
def test_an_exported_model_builds_from_tensor_files(built, project):
    prefix = built.layers().toolchain.folder(Cache(project.cache))
    subprocess.run([prefix / "bin/python", "-B", "-c", MAKE_PT2], cwd=project.folder, check=True)
    target = NPU | {"precision": "16a8w", "overrides": [{"module": "head", "precision": "8a8w"}]}
    model = {"factory": None, "exported": {"path": "model.pt2"}}
    project.recipe(model=model, data={"loader": "tensors"}, targets={"npu": target})
    project.build()
    assert project.artifacts()["npu"]["sqnr_db"] > 20
