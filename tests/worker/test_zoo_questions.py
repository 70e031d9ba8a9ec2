"""The zoo's check accepts each model's own answers, and rejects the fault that it is there for."""

import importlib
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

MODELS = Path(__file__).parents[2] / "benchmarks/zoo_models"


def on_one_scale(outputs):
    (whole,) = outputs
    step = 1 + float(whole.abs().max()) / 128
    return [(whole / step).round() * step]


def without_peaks(outputs):
    (whole,) = outputs
    return [whole.clamp(max=-3 if whole.min() < -4 else 0.2)]


def one_off(outputs):
    *others, last = outputs
    return [*others, last + (torch.arange(last.numel()) == 0).view(last.shape)]


def reversed_at_one_size(outputs):
    return [it.flip(1) if 7 in it.shape[1:3] else it for it in outputs]


@pytest.mark.parametrize(
    ("file", "question", "spoiled"),
    [
        ("mixed_scales", "detections", on_one_scale),
        ("rare_events", "events", without_peaks),
        ("integers", "integers", one_off),
        ("sizes", "every_size", reversed_at_one_size),
    ],
)
def test_a_question_tells_right_from_wrong(monkeypatch, file, question, spoiled):
    monkeypatch.syspath_prepend(MODELS)
    seeded, questions, module = map(importlib.import_module, ("seeded", "questions", file))
    kinds = [name for name, it in vars(module).items() if getattr(it, "__module__", "") == file]
    names = [f"{file}.{it}" for it in kinds if it[0].isupper()]
    assert len(names) >= 5
    for name in names:
        model, ask = seeded.build(name), getattr(questions, question)
        with torch.no_grad():
            answers = [tree_leaves(model(it)) for it in seeded.Samples(None, name).unseen()]
        is_right, found = ask(model, [(it, it) for it in answers])
        assert is_right, (name, found)
        print(name, found)
        is_right, found = ask(model, [(it, spoiled(it)) for it in answers])
        assert not is_right, (name, found)


def test_regret_counts_a_confident_choice_that_is_lost(monkeypatch):
    monkeypatch.syspath_prepend(MODELS)
    classes = importlib.import_module("questions").classes
    wanted = [4 * torch.eye(10)[n : n + 1] for n in range(10)]
    pairs = [([it], [it]) for it in wanted]
    assert classes(None, pairs)[0]
    is_right, found = classes(None, [*pairs[:9], ([wanted[9]], [wanted[0]])])
    assert not is_right and "regret 8.4, 9 of 10" in found
