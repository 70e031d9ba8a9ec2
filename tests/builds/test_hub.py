"""Each task of a Hub model, on tiny seeded repositories and on the real ones."""

import json
import shutil

import pytest

from tests.builds.hub_recipes import DATA, EIGHT, FOUR, TEXTS, in_python, loaded_as_the_manual_says
from tests.project import FP32, NPU

GENERATE = """
import sys, executorch.kernels.quantized, executorch.extension.llm.custom_ops.custom_ops
from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner
words = []
config = GenerationConfig(max_new_tokens=12, temperature=0.0, echo=False)
TextLLMRunner(*sys.argv[1:]).generate("The capital of France is", config, words.append)
print("\\n" + repr("".join(words)))
"""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "task", "target", "least"),
    [
        ("bert-classifier", "text-classification", EIGHT, 25),
        slow("bert", "feature-extraction", FP32, 80),
        slow("vit", "image-classification", FP32, 80),
        slow("dinov2", "image-feature-extraction", EIGHT, 25),
        slow("llama", "text-generation", FOUR, 12),
        slow("whisper", "automatic-speech-recognition", EIGHT, 25),
        slow("bert-classifier", "text-classification", NPU | {"precision": "16a8w"}, 25),
        slow("bert", "feature-extraction", NPU | {"precision": "16a8w"}, 25),
        slow("vit", "image-classification", NPU | {"precision": "fp16"}, 25),
        slow("dinov2", "image-feature-extraction", NPU | {"precision": "16a8w"}, 20),
        slow("qwen2", "text-generation", EIGHT, 25),
        slow("qwen3", "text-generation", FP32, 80),
        slow("gemma", "text-generation", EIGHT, 25),
        slow("gemma2", "text-generation", FP32, 80),
        slow("gemma3", "text-generation", EIGHT, 25),
        slow("gpt2", "text-generation", EIGHT, 25),
    ],
)
def test_a_tasks_file_does_what_transformers_does(
    project, hub_recipe, tiny, name, task, target, least
):
    hub_recipe(name, task, target)
    said = project.build().stderr
    artifact, output = project.artifacts()["one"], project.folder / "dist/small"
    figure = in_python(
        project.folder, "hub_checks.py", task, tiny / name, output / artifact["file"]
    )
    assert float(figure[-1]) > least
    project.run("verify", output)
    assets = {it.name for it in (output / "assets").iterdir()}
    assert ("preprocessor_config.json" if "image" in task else "tokenizer.json") in assets
    assert ("were too long, and were cut" in said) == (DATA[task] is TEXTS)
    assert ("top1" in artifact["evaluation"]["pte"]["metrics"]) == task.endswith("classification")
    if "embeddings" in target and DATA[task] is TEXTS:
        assert artifact["float_weights"] < 0.01 and "quantized_ops_lib" in artifact["libraries"]
    if task in ("text-generation", "automatic-speech-recognition"):
        assert "custom_ops" in artifact["libraries"] and len(artifact["evaluation"]["texts"]) == 3
        assert any(it["gate"] == "same_tokens" for it in artifact["gates"])


@pytest.mark.slow
@pytest.mark.parametrize("target", [EIGHT, NPU | {"precision": "16a8w"}], ids=["cpu", "npu"])
def test_a_file_for_pairs_takes_their_token_types(project, tiny, target):
    model = {"factory": None, "hub": {"path": str(tiny / "bert-ranker")}}
    data = TEXTS | {"source": {"path": str(tiny / "pairs.csv")}, "calibration": 9}
    project.recipe(
        model=model | {"task": "text-classification"}, data=data, targets={"one": target}
    )
    project.build()
    output = project.folder / "dist/small"
    (file,) = json.loads((output / "interface.json").read_text())["files"]
    assert file["methods"]["forward"]["inputs"][2]["name"] == "token_type_ids"
    checked = ("hub_checks.py", "pairs", tiny / "bert-ranker", output / file["file"])
    assert float(in_python(project.folder, *checked)[-1]) > 25


@pytest.mark.slow
def test_whisper_on_the_npu_takes_its_cache_from_the_app(project, hub_recipe, tiny):
    hub_recipe("whisper", "automatic-speech-recognition", NPU | {"precision": "16a8w"})
    project.build()
    file = project.folder / "dist/small" / project.artifacts()["one"]["file"]
    checked = ("hub_checks.py", "whisper_on_the_npu", tiny / "whisper", file)
    assert float(in_python(project.folder, *checked)[-1]) > 25
    (ranges,) = (json.loads(it.read_text()) for it in (file.parent / "ranges").iterdir())
    assert {tuple(ends) for name, ends in ranges.items() if "softmax" in name} == {(0, 1)}


@pytest.mark.slow
def test_max_kl_refuses_a_file_that_strays(project, hub_recipe):
    hub_recipe("llama", "text-generation", FOUR, gates={"max_kl": 1e-5})
    assert "max_kl: output 0 has a KL divergence of" in project.build(status=4).stderr


@pytest.mark.slow
def test_a_language_models_graph_takes_every_sample_only_to_explain_a_failure(project, hub_recipe):
    def outcome(folder, most_kl, status):
        hub_recipe("llama", "text-generation", EIGHT, 10, 2, gates={"max_kl": most_kl})
        project.build(status=status)
        artifact = project.artifacts(folder)["one"]
        counts = [artifact["evaluation"][it]["samples"] for it in ("float", "pte", "quantized")]
        return counts, artifact["lost_in"]

    assert outcome("small", 0.1, status=0) == ([10, 10, 8], None)
    assert outcome("small.failed", 1e-9, status=4) == ([10, 10, 10], "quantization")


@pytest.mark.slow
def test_what_cannot_be_built_is_refused_by_name(project, hub_recipe):
    hub_recipe("bloom", "text-generation", EIGHT)
    assert "the architecture bloom is not supported" in project.build(status=1).stderr
    hub_recipe("bert", "text-classification", EIGHT)
    assert "holds a BertModel" in project.build(status=2).stderr


def test_remote_code_is_refused_and_never_runs(project, hub_recipe, tiny):
    folder = shutil.copytree(tiny / "bert", project.folder / "custom")
    config = json.loads((folder / "config.json").read_text())
    config |= {"architectures": ["OwnModel"], "auto_map": {"AutoModel": "own.OwnModel"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"open({str(project.folder / 'ran')!r}, 'w')")
    hub_recipe(folder, "feature-extraction", EIGHT)
    assert "needs remote code for OwnModel" in project.build(status=2).stderr
    assert not (project.folder / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilbert-sst2", "whisper-tiny", "smollm2-135m"])
def test_a_shipped_recipe_meets_its_gates(project, name):
    project.run("build", name, "--locked", "--executor", "native")
    assert {"forward", "decode"} & {*loaded_as_the_manual_says(project, f"dist/{name}")}
    if name == "smollm2-135m":
        output = project.folder / "dist" / name
        files = (output / f"{name}-cpu.pte", output / "assets/tokenizer.json")
        assert "Paris" in in_python(project.folder, "-c", GENERATE, *files)[-1]


@pytest.mark.slow
def test_init_writes_a_recipe_that_builds(project):
    project.run("init", "small.yaml", "--hub", "sentence-transformers/all-MiniLM-L6-v2")
    project.build()
    assert project.artifacts("all-minilm-l6-v2")["cpu"]["sqnr_db"] > 20
