"""verify, diff, inspect, matrix and merge, on real outputs."""

import json
import random
import shutil
import struct

import pytest

from tests.project import CPU, FP32, NPU
from tests.voc_tree import noise_png
from toolchain.errors import UsageError
from toolchain.output.pte import inspect_pte


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def replace_text(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


DAMAGE = {
    "small-cpu.pte has sha256": lambda folder: flip_a_byte(folder / "small-cpu.pte"),
    "small-cpu.pte is missing": lambda folder: (folder / "small-cpu.pte").unlink(),
    "manifest.json has sha256": lambda at: replace_text(
        at / "manifest.json", '"seed": 0', '"seed": 1'
    ),
    "manifest.json is damaged": lambda folder: (folder / "manifest.json").write_text("{"),
    "manifest.json is missing": lambda folder: (folder / "manifest.json").unlink(),
    "SHA256SUMS is missing": lambda folder: (folder / "SHA256SUMS").unlink(),
    "nets.py has sha256": lambda folder: flip_a_byte(folder / "recipe/nets.py"),
    "extra.pte is not listed": lambda folder: (folder / "extra.pte").touch(),
}


@pytest.mark.parametrize("expected", DAMAGE)
def test_verify_names_what_is_wrong(warm, expected):
    (warm.folder / "dist/small/.DS_Store").touch()
    warm.run("verify", "dist/small")
    DAMAGE[expected](warm.folder / "dist/small")
    assert expected in warm.run("verify", "dist/small", status=5).stderr


@pytest.mark.slow
def test_a_copy_of_the_output_rebuilds_without_the_project(project, new_project, tmp_path):
    (project.folder / "parts").mkdir()
    (project.folder / "parts/__init__.py").touch()
    (project.folder / "parts/sizes.py").write_text("CLASSES = int(open('classes.txt').read())\n")
    (project.folder / "classes.txt").write_text("12")
    (project.folder / "parts/model.py").write_text(
        "from nets import Small\nfrom .sizes import CLASSES\ndef build(): return Small(CLASSES)\n"
    )
    project.recipe(model={"factory": "parts/model.py:build"}, include="*.txt", targets={"npu": NPU})
    project.build()
    stranger = new_project(tmp_path / "stranger")
    shutil.copytree(project.folder / "dist/small", stranger.folder / "copy")
    shutil.copytree(project.cache / "stages", stranger.cache / "stages")
    shutil.rmtree(project.folder)
    command = ("verify", "copy", "--rebuild", "--executor", "native")
    assert "--source data=PATH" in stranger.run(*command, status=3).stderr
    assert (
        "not what was pinned" in stranger.run(*command, "--source", "data=nets.py", status=3).stderr
    )
    done = stranger.run(*command, "--source", "data=data")
    assert done.stdout.split() == ["small-npu-SM8550.pte", "identical"]
    assert "plan npu 8a8w: done" in done.stderr


# Stands in for a CPU that rounds differently: the marker file is no input of the build.
DRIFTING = """
import pathlib
from toolchain.worker.passes import ranges
from nets import Small

def build(marker):
    exact, drift = ranges._range_of, float(pathlib.Path(marker).read_text())
    ranges._range_of = lambda observer: [end * (1 + drift) for end in exact(observer)]
    return Small()
"""


@pytest.mark.slow
def test_ranges_that_drift_are_never_called_plain_identical(project):
    marker = project.folder / "drift"
    marker.write_text("0")
    (project.folder / "drifting.py").write_text(DRIFTING)
    model = {"factory": "drifting.py:build", "args": {"marker": str(marker)}}
    targets = {"cpu": CPU | {"observer": "min-max"}}
    project.recipe(model=model, data={"evaluation": 0}, targets=targets)
    project.build()
    command = ("verify", "dist/small", "--rebuild", "--executor", "native")
    marker.write_text("2e-6")
    assert "identical from recorded ranges" in project.run(*command).stdout
    marker.write_text("0.05")
    assert "the tolerance is 0.001" in project.run(*command, status=5).stderr


def safetensors_of(**tensors):
    header, body = {}, b""
    for name, (shape, values) in tensors.items():
        data = struct.pack(f"<{len(values)}f", *values)
        header[name] = {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [len(body), len(body) + len(data)],
        }
        body += data
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


@pytest.fixture(scope="session")
def variations(once):
    """One output for each kind of change, from a model with real weights and picture files."""

    def prepare(project):
        def build(out, first_weight=0.5, first_photo=0, **changes):
            weights = safetensors_of(weight=([2, 3, 1, 1], [first_weight, 1, -1, 0.3, 0.2, 0.1]))
            (project.folder / "weights.safetensors").write_bytes(weights)
            for number in range(4):
                (project.folder / f"data/{number}.png").write_bytes(
                    noise_png(number or first_photo)
                )
            args = {"in_channels": 3, "out_channels": 2, "kernel_size": 1, "bias": False}
            project.recipe(
                model={
                    "factory": "torch.nn:Conv2d",
                    "args": args,
                    "weights": {"path": "weights.safetensors"},
                },
                data={
                    "loader": "image-folder",
                    "args": {"size": 8, "normalize": "none"},
                    "calibration": 4,
                    "evaluation": 0,
                },
                **{"targets": {"cpu": CPU | {"observer": "moving-average"}}} | changes,
            )
            project.build("--out", out)

        build("base")
        build("seed", seed=1)
        build("weight", first_weight=0.6)
        build("photo", first_photo=99)
        build("precision", targets={"cpu": FP32})

    return once("variations", prepare)


@pytest.mark.parametrize(
    ("change", "cause", "detail"),
    [
        ("seed", "recipe", "seed: 0 -> 1"),
        ("weight", "weights", "weights: "),
        ("photo", "decoded inputs", "0.png gives other tensors"),
        ("precision", "recipe", "targets.cpu.precision: int8 -> fp32"),
    ],
)
@pytest.mark.slow
def test_diff_names_the_cause(variations, change, cause, detail):
    folders = ("base/small", f"{change}/small")
    lines = variations.run("diff", *folders, status=5).stdout.splitlines()
    assert lines[0] == f"First difference: {cause}" and detail in lines[1]
    found = json.loads(variations.run("diff", *folders, "--json", status=5).stdout)
    later = {it["what"]: it["details"] for it in found["differences"]}
    assert change == "precision" or "of 2 ranges differ" in later["quantization ranges"][0]


def test_diff_of_equal_outputs(built, warm):
    assert "identical" in warm.run("diff", "dist/small", built.folder / "dist/small").stdout


def test_inspect_reads_both_backends(built):
    said = built.run("inspect", "dist/small/small-npu-SM8550.pte").stdout
    assert "SM8550, HTP V73, VTCM 8 MB, SDK v2.51.0.260929181845" in said
    facts = json.loads(built.run("inspect", "dist/small/small-cpu.pte", "--json").stdout)
    (method,) = facts["methods"]
    assert method["inputs"] == [{"dtype": "float32", "shape": [1, 3, 16, 16]}]
    assert method["outputs"] == [{"dtype": "float32", "shape": [1, 10]}]
    assert method["delegates"][0]["backend"] == "XnnpackBackend"
    assert facts == built.artifacts()["cpu"]["pte"]


def test_inspect_refuses_cut_and_damaged_files_cleanly(built, tmp_path):
    file, generator = tmp_path / "damaged.pte", random.Random(0)
    for name in ("small-cpu.pte", "small-npu-SM8550.pte"):
        whole = (built.folder / "dist/small" / name).read_bytes()
        for length in (0, 7, 9, 40, 300, len(whole) - 1):
            file.write_bytes(whole[:length])
            with pytest.raises(UsageError, match=r"cut off|not an ExecuTorch program"):
                inspect_pte(file)
        refused = 0
        for _ in range(500):
            damaged = bytearray(whole)
            damaged[generator.randrange(1200)] = generator.randrange(256)
            file.write_bytes(damaged)
            try:
                inspect_pte(file)
            except UsageError:
                refused += 1
        assert refused


def test_three_shards_merged_equal_a_single_build(built, warm):
    jobs = json.loads(warm.run("matrix", "small.yaml").stdout)["include"]
    assert [job["targets"] for job in jobs] == ["npu:SM8550", "cpu", "float"]
    for job in jobs:
        warm.build("--target", job["targets"], "--out", f"shards/{job['id']}")
    shards = [f"shards/{job['id']}" for job in reversed(jobs)]
    assert (
        "no shard holds npu:SM8550" in warm.run("merge", *shards[:2], "--out", "m", status=5).stderr
    )
    warm.run("merge", *shards, "--out", "merged")
    warm.run("verify", "merged/small")
    assert warm.manifest(out="merged") | {"run": None} == built.manifest() | {"run": None}
    merged, single = (
        {
            line
            for line in (folder / "SHA256SUMS").read_text().splitlines()
            if "manifest" not in line
        }
        for folder in (warm.folder / "merged/small", built.folder / "dist/small")
    )
    assert merged == single

    warm.recipe(targets={"npu": NPU, "cpu": CPU, "float": FP32}, gates={"max_size": "1MB"})
    warm.build("--target", "float", "--out", shards[0])
    assert "disagrees" in warm.run("merge", *shards, "--out", "merged", status=5).stderr
