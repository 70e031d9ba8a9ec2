"""What an earlier release wrote still opens. Never edit or regenerate these outputs."""

import hashlib
import json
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

OUTPUTS = sorted(Path(__file__).with_name("released").iterdir())
PUBLISHED = json.loads((ROOT / "docs/manifest.schema.json").read_text())
each_output = pytest.mark.parametrize("folder", OUTPUTS, ids=lambda folder: folder.name)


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
