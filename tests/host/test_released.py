"""What an earlier release wrote still opens. Never edit or regenerate these files.

A release's folder holds a recipe, and the lock, the output and a part of the cache that the release
made of it. The logs there lack torch's warnings, which name paths.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path

import jsonschema
import pytest

import ptebuild
import toolchain
from tests.docs import ROOT
from toolchain.output.diff import compare_outputs
from toolchain.output.manifest import manifest_schema
from toolchain.output.pte import inspect_pte

RELEASED = Path(__file__).with_name("released")
RELEASES = ("0.1.0", "0.2.0")
OUTPUTS = [RELEASED / "format-1", *(RELEASED / it / "output" for it in RELEASES)]
PUBLISHED = json.loads((ROOT / "docs/manifest.schema.json").read_text())
each_output = pytest.mark.parametrize("folder", OUTPUTS, ids=["format-1", *RELEASES])


@pytest.fixture(params=RELEASES)
def upgraded(request, project):
    """A project and a cache, as that release left them."""
    shutil.copytree(RELEASED / request.param, project.folder, dirs_exist_ok=True)
    (project.folder / "cache").rename(project.cache)
    return project


@each_output
def test_a_released_output_verifies_and_keeps_all_that_it_says(folder):
    manifest, written = ptebuild.verify(folder).manifest, (folder / "manifest.json").read_text()
    (artifact,) = manifest.artifacts
    assert artifact.pte.items() <= inspect_pte(folder / artifact.file).items()
    assert manifest.model_dump(exclude_unset=True) == json.loads(written)
    jsonschema.validate(json.loads(written), PUBLISHED)


@each_output
def test_diff_reads_a_released_recipe_and_ranges(folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    manifest = json.loads((other / "manifest.json").read_text())
    recipe = other / f"recipe/{manifest['name']}.yaml"
    recipe.write_text(recipe.read_text().replace("seed: 0", "seed: 7"))
    (ranges,) = other.glob("ranges/*")
    wider = json.dumps(json.loads(ranges.read_text()) | {"conv2d": [-9, 9]}).encode()
    manifest["artifacts"][0]["stages"]["calibrate"] = sha256 = hashlib.sha256(wider).hexdigest()
    ranges.with_stem(sha256[:16]).write_bytes(wider)
    (other / "manifest.json").write_text(json.dumps(manifest))
    first, second = compare_outputs(folder, other).differences
    assert (first.what, first.details) == ("recipe", ["seed: 0 -> 7"])
    assert "1 of 2 ranges differ; the furthest: conv2d" in second.details[0]


@each_output
def test_merge_writes_a_released_output_anew_with_its_report(folder, project):
    project.run("merge", folder, "--out", "merged")
    (merged,) = (project.folder / "merged").iterdir()
    (before,), (after,) = (ptebuild.verify(it).manifest.artifacts for it in (folder, merged))
    assert after == before
    assert f"{before.sqnr_db:.1f} dB" in (merged / "report.html").read_text()


def test_diff_compares_two_releases(project):
    report = json.loads(project.run("diff", *OUTPUTS[1:3], "--json").stdout)
    assert report["identical"]
    assert report["differences"][0]["details"] == ["data.private: none -> False"]


@pytest.mark.parametrize("recipe", ["tiny.yaml", "output/recipe/tiny.yaml"])
def test_a_released_lock_is_current(upgraded, recipe):
    written = (lock := (upgraded.folder / recipe).with_suffix(".lock")).read_bytes()
    upgraded.run("lock", recipe, "--offline", "--locked")
    upgraded.run("lock", recipe, "--offline")
    assert lock.read_bytes() == written


def test_a_released_cache_serves_its_download(upgraded):
    def lacking():
        said = upgraded.build("--locked", "--offline", name="tiny", status=3).stderr
        return re.findall(r"(?m)^  (data|the environment) ", said)

    assert lacking() == ["the environment"]
    upgraded.run("cache", "--clear", "downloads")
    assert lacking() == ["data", "the environment"]


def test_explain_says_why_a_released_stage_runs_again(upgraded):
    said = upgraded.build("--locked", "--offline", "--explain", name="tiny").stdout
    assert re.search(r"draw +runs .*ptebuild's worker: \w+ -> \w+", said) and "cached" not in said


def test_a_released_cache_is_counted_trimmed_and_cleared(upgraded):
    def parts_left(*flags):
        sizes = json.loads(upgraded.run("cache", "--json", *flags).stdout)["bytes"]
        on_disk = {part: (upgraded.cache / part).rglob("*") for part in sizes}
        assert sizes == {
            part: sum(it.stat().st_size for it in files if it.is_file())
            for part, files in on_disk.items()
        }
        return [part for part, size in sizes.items() if size]

    assert parts_left() == ["downloads", "stages", "logs"]
    assert parts_left("--trim", "2kB") == ["downloads", "logs"]
    assert parts_left("--clear", "all") == []


def test_the_published_schema_has_todays_keys_and_can_fail():
    """Write it anew with `ptebuild schema manifest > docs/manifest.schema.json`."""

    def keys(schema):
        parts = {"": schema, **schema["$defs"]}
        return {name: (list(it["properties"]), it.get("required")) for name, it in parts.items()}

    assert keys(PUBLISHED) == keys(manifest_schema())
    damaged = json.loads((OUTPUTS[0] / "manifest.json").read_text())
    damaged["artifacts"][0]["evaluation"]["pte"]["sqnr_db"] = "high"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(damaged, PUBLISHED)


def test_the_public_names_are_the_classes_that_are_raised():
    assert ptebuild.Progress is ptebuild.progress.Progress is toolchain.progress.Progress
    for name, error in vars(toolchain.errors).items():
        if name.endswith("Error"):
            assert getattr(ptebuild, name) is getattr(ptebuild.errors, name) is error
