"""Reading recipes: what is accepted, and what the message says when it is not."""

import json
import subprocess
import sys

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from toolchain.errors import RecipeError, UsageError
from toolchain.recipe.code import collect_code
from toolchain.recipe.json_schema import json_schema
from toolchain.recipe.load import load_recipe, merge
from toolchain.recipe.shipped import shipped_recipes
from toolchain.recipe.units import parse_duration, parse_size

RECIPE = """\
version: 1
seed: 0
toolchain:
  executorch: 1.6.0
model:
  factory: torchvision.models:resnet18
data:
  source: {path: data, version: 1.10}
  loader: image-folder
  args: {normalize: none, size: [224, 224]}
  evaluation: 2
targets:
  npu:
    backend: qnn
    soc: [SM8550]
    precision: 8a8w
gates: {max_size: 70MB, min_sqnr_db: 10}
"""
quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def load(folder, text, name="recipe.yaml"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_recipe(folder / name)


@pytest.mark.parametrize(
    ("old", "new", "line", "expected"),
    [
        ("seed:", "sede:", 2, "unknown key 'sede'; did you mean 'seed'?"),
        ("  factory:", "  factroy:", 6, "did you mean 'factory'?"),
        ("{path:", "{paht:", 8, "did you mean 'path'?"),
        (" size:", " szie:", 10, "did you mean 'size'?"),
        ("max_size", "max_sise", 17, "did you mean 'max_size'?"),
        ("    precision:", "    precison:", 16, "did you mean 'precision'?"),
        ("SM8550", "sm8550", 15, "unknown SoC 'sm8550'; did you mean 'SM8550'?"),
        ("8a8w", "8a8", 16, "did you mean '8a8w'?"),
        ("8a8w", "int8", 16, "unknown qnn precision 'int8'"),
        ("backend: qnn", "backend: qn", 14, "did you mean 'qnn'?"),
        ("image-folder", "imagefolder", 9, "did you mean 'image-folder'?"),
        ("[SM8550]\n    precision: 8a8w", "SM7675\n    precision: fp16", 16, "has no fp16"),
        ("[SM8550]\n    precision: 8a8w", "SM8450\n    precision: 16a16w", 16, "needs HTP V73"),
        ("    soc: [SM8550]\n", "", 14, "needs `soc`"),
        ("1.6.0", "1.4.0\n  qnn: 2.47.0", 5, "cannot compile with QNN 2.47.0"),
        ("1.6.0", "1.6.0\n  qnn: 2.51", 5, "did you mean '2.51.0'?"),
        ("1.6.0", "1.6.0\n  qnn: {path: sdk}", 5, "also needs `version`"),
        ("1.6.0", "1.6.0\n  qnn: {ulr: sdk}", 5, "did you mean 'url'?"),
        ("1.6.0", "1.6.0\n  packages: [--index-url x]", 5, "toolchain.packages"),
        ("evaluation: 2", "evaluation: 0", 17, "`data.evaluation` is 0"),
        ("seed: 0", "app: {qnn_runtime: 2.37.0}", 2, "QNN 2.37.0 cannot load files that QNN 2.51"),
        ("seed: 0", "app: {qnn_runtime: 2.50}", 2, "or set `toolchain.qnn: 2.49.40`"),
        ("precision: 8a8w", "performance_mode: power_saver", 16, "did you mean 'power-saver'?"),
        (
            "qnn\n    soc: [SM8550]\n    precision: 8a8w",
            "xnnpack\n    gates: {max_spill: 0}",
            15,
            "spills",
        ),
        ("224]}", "224], pixels: int8}", 10, "did you mean 'uint8'?"),
        ("70MB", "70 Mbit", 17, "write it like 70MB"),
        ("min_sqnr_db: 10", "min_sqnr_db: .nan", 17, "gates.min_sqnr_db"),
        ("min_sqnr_db: 10", "max_size_growth: 5", 17, "has no unit"),
        ("seed: 0", "seed: 0\nseed: 1", 3, "already set on line 2"),
        ("seed: 0", "seed: -1", 2, "greater than or equal to 0"),
        ("seed: 0", "name: ../up", 2, "not a usable name"),
        ("seed: 0", "seed: !!python/name:os.system", 2, "is not supported"),
        ("version: 1\n", "version: 2\n", 1, "upgrade it"),
        ("version: 1\n", "version:\xa01\n", 2, "no-break spaces"),
        ("  loader", "\tloader", 9, "spaces, not tabs"),
        ("224]}", "224], labels: ../labels.csv}", 10, "goes in `data.files`"),
        ("[224, 224]", "[0224, 224]", 10, "ambiguous"),
        ("{path: data,", "{path: data, pypi: a==1,", 8, "exactly one of"),
        ("seed: 0", "extends: resnet81", 2, "did you mean 'resnet18'?"),
        ("seed: 0", "extends: recipe.yaml", 2, "loops"),
    ],
)
def test_a_fault_gets_its_line_and_a_remedy(tmp_path, old, new, line, expected):
    with pytest.raises(RecipeError) as raised:
        load(tmp_path, RECIPE.replace(old, new))
    first = raised.value.problems[0]
    assert (first.file.name, first.line) == ("recipe.yaml", line) and expected in first.message


@pytest.mark.parametrize(
    "saved",
    [
        RECIPE.replace("\n", "\r\n").encode("utf-8-sig"),
        RECIPE.encode("utf-16"),
        f"---\n{RECIPE}...\n",
        RECIPE.replace("[SM8550]", "SM8550").replace("70MB", "70 mb").replace("[224, 224]", "224"),
        RECIPE.replace("1.10", "'1.10'").replace("seed: 0", "seed: '0'"),
    ],
)
def test_other_ways_to_save_or_type_it_mean_the_same(tmp_path, saved):
    clean = load(tmp_path, RECIPE).recipe
    assert load(tmp_path, saved).recipe == clean
    assert (clean.data.source.version, clean.gates.max_size) == ("1.10", 70_000_000)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(RecipeError, match="save the recipe as UTF-8"):
        load(tmp_path, f"# café\n{RECIPE}".encode("cp1252"))


def test_args_keep_their_types(tmp_path):
    args = (
        "{rate: 1e-3, n: 3, text: '3', flag: false, none: null, day: 2020-01-02, deep: {a: null}}"
    )
    model = load(tmp_path, RECIPE.replace("resnet18", f"resnet18\n  args: {args}")).recipe.model
    assert json.dumps(model.args) == json.dumps(
        {"rate": 0.001, "n": 3, "text": "3", "flag": False, "none": None}
        | {"day": "2020-01-02", "deep": {"a": None}}
    )


def test_anchors_and_merge_keys(tmp_path):
    text = RECIPE.replace("  npu:", "  npu: &npu").replace(
        "gates:", "  no: {<<: *npu, precision: 16a8w}\ngates:"
    )
    target = load(tmp_path, text).recipe.targets["no"]
    assert (target.soc, target.precision) == (["SM8550"], "16a8w")


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 5000,
        "a: &a [*a]",
        "a: &a {<<: *a}",
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28)),
        f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 20_000}]",
        f"a: &a {{? {'x' * 100_000} : 1}}\nb: [{'*a, ' * 20_000}]",
        "#" * 300_000,
    ],
    ids=["deep", "cycle", "merge cycle", "aliases", "aliased text", "aliased key", "large"],
)
def test_input_past_the_limits_is_refused(tmp_path, text):
    with pytest.raises(UsageError, match=r"levels|characters|too large"):
        load(tmp_path, text)


def test_extends_merges_mappings_and_replaces_sources_and_lists(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "data").mkdir()
    load(tmp_path, RECIPE, "base.yaml")
    child = "extends: ../base.yaml\ntargets: {npu: {soc: [SM8650]}}\ngates: {max_size: null}\n"
    loaded = load(tmp_path / "sub", child, "child.yaml")
    assert loaded.recipe.name == "child" and loaded.recipe.targets["npu"].soc == ["SM8650"]
    assert (loaded.recipe.gates.max_size, loaded.recipe.gates.min_sqnr_db) == (None, 10)
    assert loaded.local_paths() == {"data": tmp_path / "data"}

    text = "extends: deeplabv3-voc\nmodel: {weights: null}\ndata: {source: {path: data}}\n"
    recipe = load(tmp_path, text).recipe
    assert recipe.model.weights is None and recipe.model.args["weights"] is None
    assert recipe.data.source.model_dump(exclude_none=True) == {"path": "data"}


mappings = st.recursive(
    st.dictionaries(st.sampled_from("abc"), st.integers()),
    lambda inner: st.dictionaries(st.sampled_from("abc"), inner | st.integers()),
)


@quick
@given(mappings, mappings)
def test_merging_is_idempotent_and_null_clears(base, own):
    merged = merge(base, own)
    assert merge(merged, own) == merged and merged.keys() == base.keys() | own.keys()
    assert merge(base, dict.fromkeys(base)) == {}


@quick
@given(st.data())
def test_a_mangled_recipe_is_read_or_refused_but_never_crashes(tmp_path_factory, data):
    start = data.draw(st.integers(0, len(RECIPE)))
    stop = start + data.draw(st.integers(0, 30))
    junk = data.draw(st.text("{}[]:,-&*!|>'\"# \n\t~0a<?", max_size=6))
    try:
        recipe = load(tmp_path_factory.mktemp("r"), RECIPE[:start] + junk + RECIPE[stop:]).recipe
    except RecipeError as error:
        assert error.problems[0].line >= 1
    else:
        assert recipe.targets


def test_units():
    assert [parse_size(it) for it in ("70MB", "1.5 GiB", "12", "2kb")] == [
        7e7,
        1.5 * 2**30,
        12,
        2000,
    ]
    assert [parse_duration(it) for it in ("30m", "90s", "1.5h", 5)] == [1800, 90, 5400, 5]


def test_code_is_followed_through_its_imports_and_no_further(project):
    files = {
        "pkg/__init__.py": "",
        "pkg/model.py": "import torch, helper\nfrom . import blocks\ndef f():\n  from top import x",
        "pkg/blocks.py": "from .deep.er import y",
        "pkg/deep/er.py": "",
        "pkg/helper.py": "",
        "top.py": "",
        "settings.json": "{}",
    }
    for name, text in (files | {"pkg/unused.py": ""}).items():
        (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (project.folder / name).write_text(text)
    recipe = project.recipe(model={"factory": "pkg\\model.py:f"}, include=["*.json"])
    code = collect_code(load_recipe(recipe))["model", "factory"]
    assert (code.reference, set(code.files)) == ("pkg/model.py:f", set(files))
    (project.folder / "top.py").write_text("\ndef broken(:")
    assert "top.py:2: SyntaxError" in project.run("check", recipe, status=2).stderr


def test_check_needs_no_network_docker_or_torch():
    heavy = {"docker", "requests", "rattler", "torch", "jinja2"}
    program = (
        "import atexit, sys; from toolchain.cli import main;"
        f"atexit.register(lambda: print(sorted({heavy} & set(sys.modules)))); main()"
    )
    command = [sys.executable, "-c", program, "check", *shipped_recipes()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) == len(shipped_recipes()) + 1 and lines[-1] == "[]"


def test_the_schema_takes_every_shipped_recipe_and_refuses_a_typo():
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.check_schema(validator.schema)
    assert "mirrors" in validator.schema["$defs"]["Source"]["properties"]["url"]["description"]
    for path in shipped_recipes().values():
        validator.validate(yaml.safe_load(path.read_text()))
    validator.validate({"extends": "resnet18", "targets": {"npu": None}, "gates": None})
    for old, new in (("seed", "sede"), ("SM8550", "SM855"), ("8a8w", "8a8")):
        assert not validator.is_valid(yaml.safe_load(RECIPE.replace(old, new)))


def test_init_writes_a_recipe_and_never_overwrites(project):
    project.run("init")
    assert "recipe-npu-SM8550.pte" in project.run("check", "recipe.yaml").stdout
    assert "exists already" in project.run("init", status=2).stderr


@pytest.mark.parametrize(
    "line",
    [
        "  qnn: URL",
        "  executorch: URL",
        "  packages: ['a @ URL b']",
        "  onednn: URL",
        "  qnn: {pypi: URL}",
    ],
)
def test_a_misplaced_url_is_quoted_without_its_credentials(tmp_path, line):
    line = line.replace(
        "URL", "https://me:hunter2@example.org/a" + "?token=hunter2" * ("{" not in line)
    )
    with pytest.raises(RecipeError) as raised:
        load(tmp_path, RECIPE.replace("  executorch: 1.6.0", line))
    assert "example.org" in str(raised.value) and "hunter2" not in str(raised.value)


def test_a_soc_that_this_executorch_lacks_is_refused(project):
    npu = {"npu": {"backend": "qnn", "soc": ["SM8550", "SM8635"]}}
    assert load_recipe(project.recipe(targets=npu)).recipe.targets
    with pytest.raises(RecipeError, match=r"executorch 1\.4\.0 does not know SM8635"):
        load_recipe(project.recipe(targets=npu, toolchain={"executorch": "1.4.0"}))
