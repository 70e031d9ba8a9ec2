"""Stage keys, the matrix and the output folder: the logic that needs no worker."""

from collections import defaultdict
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.project import CPU, FP32, NPU, Project
from toolchain.catalog.backends.qnn import SOCS
from toolchain.errors import UsageError
from toolchain.output.folder import require_replaceable
from toolchain.output.resolved import recipe_folder
from toolchain.pipeline.attempts import attempt_for
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.locking import current_lock
from toolchain.pipeline.shards import matrix_jobs
from toolchain.pipeline.stage_store import stage_key
from toolchain.pipeline.stages import STAGES
from toolchain.pipeline.units import select_units
from toolchain.pipeline.walk import walk_stages
from toolchain.progress import Progress
from toolchain.recipe.code import collect_code
from toolchain.recipe.load import load_recipe, merge
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore


def inputs_of(project, recipe):
    loaded, store = load_recipe(recipe), SourceStore(Cache(project.cache), Progress(), offline=True)
    return Inputs(
        loaded.recipe,
        current_lock(loaded, store),
        collect_code(loaded),
        loaded.local_paths(),
        store,
    )


def keys_of(inputs):
    """With each stage's result held fixed, so that a key moves only by what the stage reads."""
    (unit,), keys = select_units(inputs.recipe), {}
    samples = [{"index": it} for it in range(4)]
    traced = {"signatures": {}, "sizes": {}, "constants": {}, "keeps_state": False}
    values = {"calibration": samples, "evaluation": samples, "traced": traced}
    values |= {"normalization": None, "evaluated": 4, "unusual": [], "worst": []}
    values |= {"label_ids": None}

    def obtain(step):
        keys[step.stage] = stage_key(inputs.environment, step.stage, step.job)
        return SimpleNamespace(values=values, name=str, hashes=defaultdict(lambda: "fixed"))

    walk_stages(attempt_for(inputs, unit, unit.target.precision), obtain)
    assert set(keys) == {it.name for it in STAGES} - {"share"}
    return keys


JUDGES = {"survey", "compare"}
PLANNED = {"plan"}  # later stages read the plan itself, which is held fixed
MODEL = JUDGES | {"simulate", "trace", "plan", "lower", "reference"}
DATA = JUDGES | {"simulate", "draw", "trace", "plan", "reference", "run"}
# A change to the recipe or to a file, and the stages that read it.
CHANGES = [
    ({"seed": 1}, MODEL | DATA),
    ({"toolchain": {"packages": ["timm"]}}, MODEL | DATA),
    ({"toolchain": {"onednn": False}}, MODEL),
    ({"toolchain": {"qnn": "2.47.0"}}, JUDGES | {"plan", "lower", "simulate", "run"}),
    ({"model": {"args": {"classes": 3}}}, MODEL),
    ({"model": {"outputs": ["0"]}}, MODEL),
    ({"model": {"constants": {"get_size": 3}}}, {"lower"}),
    ({"model": {"slices": {"part": {"stop": 1}}}}, JUDGES | PLANNED),
    ({"data": {"args": {"count": 9}}}, DATA),
    ({"data": {"calibration": 3}}, {"draw"}),
    ({"data": {"pte_evaluation": 1}}, {"run", "compare"}),
    ({"data": {"metric": "nets.py:negative_error"}}, JUDGES),
    ({"targets": {"npu": {"soc": ["SM8650"]}}}, {"lower"}),
    ({"targets": {"npu": {"precision": "16a8w"}}}, PLANNED),
    ({"targets": {"npu": {"observer": "histogram"}}}, PLANNED),
    ({"targets": {"npu": {"per_channel": False}}}, PLANNED),
    ({"targets": {"npu": {"overrides": [{"op": "linear", "precision": "16a8w"}]}}}, PLANNED),
    ({"targets": {"npu": {"repairs": {"casts": False}}}}, PLANNED),
    ({"targets": {"npu": {"repairs": {"masks": False}}}}, PLANNED),
    ({"targets": {"npu": {"repairs": {"cpu_fallback": False}}}}, set()),
    ({"targets": {"npu": {"repairs": {"biases": False}}}}, PLANNED),
    ({"targets": {"npu": {"performance_mode": "balanced"}}}, {"lower"}),
    ({"targets": {"npu": {"group_size": 64}}}, set()),
    ({"targets": {"npu": {"search_trials": 9}}}, PLANNED),
    ({"gates": {"min_sqnr_db": 9}}, set()),
    ({"gates": {"max_size": "1MB"}}, set()),
    ({"limits": {"open_files": 256}}, set()),
    ("nets.py", MODEL),
    ("helper.py", MODEL),
    ("weights.bin", MODEL),
    ("loaders.py", DATA),
    ("data/note.txt", DATA),
    ("vocabulary.txt", DATA),
    ("unrelated.py", set()),
]


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.permutations(CHANGES).map(lambda changes: changes[:4]))
def test_a_key_moves_exactly_when_what_its_stage_reads_does(tmp_path_factory, changes):
    folder = tmp_path_factory.mktemp("keys")
    project = Project(folder / "project", folder / "cache")
    for name in ("helper.py", "weights.bin", "vocabulary.txt", "unrelated.py"):
        (project.folder / name).write_text("")
    (project.folder / "nets.py").write_text("import helper\n")
    recipe = {
        "model": {"weights": {"path": "weights.bin"}},
        "data": {"files": {"words": {"path": "vocabulary.txt"}}, "pte_evaluation": 2},
        "targets": {"npu": NPU},
    }
    before = keys_of(inputs_of(project, project.recipe(**recipe)))
    for change, readers in changes:
        if isinstance(change, str):
            with (project.folder / change).open("a") as file:
                file.write("# edited\n")
        else:
            recipe = merge(recipe, change)
        after = keys_of(inputs_of(project, project.recipe(**recipe)))
        assert {stage for stage in after if after[stage] != before[stage]} == readers, change
        before = after


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.sampled_from(["1e5", "007", "no", "null", "", "1.10", "<<", "=", "0x1F", "1:30"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(json_values)
def test_the_recorded_recipe_gives_the_same_jobs(tmp_path_factory, value):
    folder = tmp_path_factory.mktemp("resolved")
    project = Project(folder / "project", folder / "cache")
    inputs = inputs_of(project, project.recipe(data={"pte_evaluation": 2}, targets={"npu": NPU}))
    inputs.recipe.model.args["value"] = value
    stranger = Project(folder / "stranger", folder / "cache")
    for name, content in recipe_folder(inputs.recipe, inputs.lock, inputs.code).items():
        (stranger.folder / name).write_bytes(content)
    assert keys_of(inputs_of(stranger, stranger.folder / "small.yaml")) == keys_of(inputs)


def test_the_matrix_keeps_shared_calibrations_together(project):
    targets = {
        "a": NPU | {"soc": ["SM8550", "SM8650"]},
        "b": NPU | {"precision": "16a8w"},
        "cpu": CPU,
        "auto": NPU | {"precision": "auto"},
        "float": FP32,
    }
    jobs = matrix_jobs({"small.yaml": load_recipe(project.recipe(targets=targets))})
    assert [job["targets"] for job in jobs] == [
        "a:SM8550 a:SM8650 b:SM8550 auto:SM8550",
        "cpu",
        "float",
    ]


def test_the_matrix_stays_within_256_jobs_and_loses_no_target(project):
    socs = [name for name, soc in SOCS.items() if soc.fp16]
    targets = {f"t{n}": NPU | {"precision": "fp16", "soc": list(socs)} for n in range(20)}
    loaded = load_recipe(project.recipe(targets=targets))
    jobs = matrix_jobs({"small.yaml": loaded})
    assert len(jobs) == len({job["id"] for job in jobs}) == 256
    listed = sorted(label for job in jobs for label in job["targets"].split())
    assert listed == sorted(unit.label for unit in select_units(loaded.recipe))


def test_a_folder_of_the_users_is_never_replaced(tmp_path):
    (tmp_path / "small").mkdir()
    require_replaceable(tmp_path, "small")
    (tmp_path / "small/thesis.txt").touch()
    with pytest.raises(UsageError, match="not an earlier output"):
        require_replaceable(tmp_path, "small")


def test_an_unknown_target_gets_the_nearest_spelling(project):
    said = project.run("build", "resnet18", "--target", "npu:SM8650", status=2).stderr
    assert "did you mean 'npu:SM8550'?" in said
