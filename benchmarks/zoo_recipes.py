"""The zoo's recipes. Each builds for one NPU and for the CPU, and sets no gate."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from toolchain.recipe.shipped import RECIPES

MODELS = Path(__file__).with_name("zoo_models")
KNOWN_FAULTS, RANDOM_GRAPHS, ARCHITECTURES = FAMILIES = "faults", "random", "architectures"
_UNREAD = {"path": str(RECIPES / "minilm/sentences.txt")}  # a recipe needs a source
# Each file's question and models.
_KNOWN_FAULTS = {
    "mixed_scales": (
        "detections",
        [
            "TwoLevels",
            "InPlace",
            "TimesAVector",
            "TopAfterTheJoin",
            "Stacked",
            "Interleaved",
            "OneLinear",
        ],
    ),
    "rare_events": ("events", ["SmallLogits", "LargeSigmoid", "Defect", "WakeWord", "Surge"]),
    "integers": ("integers", ["WideMap", "Unravelled", "Signed", "Notes", "Counts"]),
    "sizes": (
        "every_size",
        ["ClosesAGroup", "TrainedLength", "HalvesLongOnes", "PadsAndCuts", "SquareOrNot"],
    ),
}
# The dynamic axes, and the NPU's sizes.
_SEQUENCE, _SQUARE = ({1: [4, 40]}, [19, 28]), ({2: [4, 12], 3: [5, 14]}, [8])
_CODE = "architectures.py"
_TARGETS = {
    "npu": {"backend": "qnn", "soc": "SM8550", "precision": "auto"},
    "cpu": {"backend": "xnnpack", "precision": "auto"},
}
_NO_BACKBONE = {"weights_backbone": None}
# The side of each model's pictures is small, since the emulator is slow.
_TORCHVISION = {
    "squeezenet1_1": (64, {}),
    "shufflenet_v2_x0_5": (64, {}),
    "mnasnet0_5": (64, {}),
    "regnet_y_400mf": (64, {}),
    "googlenet": (64, {"aux_logits": False, "init_weights": True}),
    "lraspp_mobilenet_v3_large": (64, _NO_BACKBONE),
    "ssdlite320_mobilenet_v3_large": (64, _NO_BACKBONE),
}
_TIMM_SEEDED = {
    "convnext_atto": (64, {}),
    "efficientnet_lite0": (64, {}),
    "vit_tiny_patch16_224": (64, {"img_size": 64, "depth": 4}),
    "mobilevit_xxs": (64, {}),
}
_TIMM_TRAINED = {
    "resnet18.a1_in1k": 128,
    "resnet50.a1_in1k": 128,
    "mobilenetv2_100.ra_in1k": 128,
    "mobilenetv3_small_100.lamb_in1k": 128,
}
_TEXT = {
    "sentence-transformers/all-MiniLM-L6-v2": "BertModel",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "BertForSequenceClassification",
    "distilbert/distilbert-base-uncased": "DistilBertModel",
    "distilbert/distilgpt2": "GPT2LMHeadModel",
    "google-t5/t5-small": "T5EncoderModel",
}


@dataclass(frozen=True)
class Entry:
    name: str
    family: str
    recipe: dict
    question: str = "values"  # a function of questions.py
    samples: dict[str, int] = field(default_factory=dict)  # to check each target on; else all


def known_faults() -> list[Entry]:
    """With default recipes, as a new user would write them."""
    entries = []
    for file, (question, kinds) in _KNOWN_FAULTS.items():
        for kind in kinds:
            args = {"name": f"{file}.{kind}"}
            recipe = {
                "include": [f"{file}.py"],
                "model": {"factory": "seeded.py:build", "args": args},
                "data": {"source": _UNREAD, "loader": "seeded.py:Samples", "args": args},
                "targets": {
                    "npu": {"backend": "qnn", "soc": "SM8550"},
                    "cpu": {"backend": "xnnpack"},
                },
            }
            if file == "sizes":
                axes, sizes = _SQUARE if kind == "SquareOrNot" else _SEQUENCE
                recipe["model"]["methods"] = {"forward": {"dynamic": {"x": axes}}}
                recipe["targets"]["npu"]["sizes"] = sizes
            name = file.partition("_")[0] + re.sub("([A-Z])", r"-\1", kind).lower()
            entries.append(Entry(name, KNOWN_FAULTS, recipe, question))
    return entries


def random_graphs(seeds: range) -> list[Entry]:
    def recipe(seed: int) -> dict:
        data = {"source": _UNREAD, "loader": "random_graphs.py:Samples", "args": {"seed": seed}}
        return {
            "model": {"factory": "random_graphs.py:build", "args": {"seed": seed}},
            "data": data | {"calibration": 16, "evaluation": 16},
            "targets": _TARGETS,
        }

    return [Entry(f"random-{seed}", RANDOM_GRAPHS, recipe(seed)) for seed in seeds]


def architectures(photos: Path) -> list[Entry]:
    def pictures(side: int) -> dict:
        return {
            "source": {"path": str(photos)},
            "loader": f"{_CODE}:Photos",
            "args": {"side": side},
        }

    recipes = {}
    for library, listed in (("torchvision", _TORCHVISION), ("timm", _TIMM_SEEDED)):
        for name, (side, options) in listed.items():
            args, files = {"name": name, "side": side, **options}, {"photos": {"path": str(photos)}}
            recipes[name] = _recipe(library, args, files, pictures(side))
    for name, side in _TIMM_TRAINED.items():
        files = {"checkpoint": _on_the_hub(f"timm/{name}", "model.safetensors")}
        recipes[name] = _recipe("timm", {"name": name}, files, pictures(side))
        del recipes[name]["data"]["evaluation"]  # choices need the default's evidence
    recipes["dinov2-small"] = _transformer("facebook/dinov2-small", "Dinov2Model", pictures(56))
    for repository, name in _TEXT.items():
        data = {
            "source": {"path": str(RECIPES / "minilm/sentences.txt")},
            "loader": f"{_CODE}:Sentences",
            "files": {"tokenizer": _on_the_hub(repository, "tokenizer.json")},
        }
        recipes[repository.partition("/")[2]] = _transformer(repository, name, data)
    return [
        Entry(name, ARCHITECTURES, recipe, "classes", {"npu": 64, "cpu": 64})
        if name in _TIMM_TRAINED
        else Entry(name, ARCHITECTURES, recipe, "values", {"npu": 6, "cpu": 6})
        for name, recipe in recipes.items()
    ]


def _on_the_hub(repository: str, file: str) -> dict:
    return {"url": f"https://huggingface.co/{repository}/resolve/main/{file}"}


def _transformer(repository: str, name: str, data: dict) -> dict:
    files = {
        "config": _on_the_hub(repository, "config.json"),
        "checkpoint": _on_the_hub(repository, "model.safetensors"),
    }
    return _recipe("transformers", {"name": name}, files, data)


def _recipe(library: str, args: dict, files: dict, data: dict) -> dict:
    return {
        "toolchain": {"packages": [] if library == "torchvision" else [library]},
        "model": {"factory": f"{_CODE}:from_{library}", "args": args, "files": files},
        "data": data | {"calibration": 16, "evaluation": 16},
        "targets": _TARGETS,
    }
