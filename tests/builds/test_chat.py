"""A chat model's whole build for both backends, and conversations with its files."""

import json

import pytest

from tests.builds.hub_recipes import in_python, taught_chats

pytestmark = pytest.mark.slow
NATIVE = ("--executor", "native")
GENERATE = """
import sys, executorch.kernels.quantized, executorch.extension.llm.custom_ops.custom_ops
from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner
words, config = [], GenerationConfig(max_new_tokens=500, temperature=0.0, echo=False)
TextLLMRunner(*sys.argv[1:3]).generate(sys.argv[3], config, words.append)
print("\\n" + "".join(words))
"""


@pytest.fixture(scope="session")
def chat(once):
    def prepare(project):
        taught_chats(project, calibration=4, evaluation=1)
        project.build()

    return once("chat", prepare)


def answers(project, target, *given):
    said = project.run("run", "dist/small", *given, "--target", target, "--json", *NATIVE).stdout
    return [(it["text"], it["ended_by"]) for it in json.loads(said)]


@pytest.mark.parametrize("target", ["npu", "cpu"])
def test_a_second_answer_knows_the_first_question(chat, target):
    wanted = [("Hi 😀 日本", "end token"), ("Bob.", "end token")]
    assert answers(chat, target, "I am Bob", "Who?") == wanted


@pytest.mark.parametrize("target", ["npu", "cpu"])
def test_a_long_answer_stops_at_the_end_of_the_context(chat, target):
    wanted = json.loads((chat.folder / "answers.json").read_text())["chats"][3][0]
    assert answers(chat, target, "Count", "--max-tokens", "500") == [(wanted, "context")]


def test_executorchs_runner_stops_at_the_end_of_the_context(chat):
    output = chat.folder / "dist/small"
    pieces = json.loads((output / "interface.json").read_text())["decoding"]["chat"]
    files = (output / "small-cpu.pte", output / "assets/tokenizer.json")
    prompt = pieces["start"] + "Count" + pieces["after_question"]
    text = in_python(chat.folder, "-c", GENERATE, *files, prompt)[-1]
    wanted = json.loads((chat.folder / "answers.json").read_text())["chats"][3][0]
    assert text.startswith(wanted[:-4]) and wanted.startswith(text[:-1])


def test_the_report_gives_the_memory_of_the_cache(chat):
    assert all(it["cache_bytes"] for it in chat.artifacts().values())
    assert "Memory on the phone" in (chat.folder / "dist/small/report.html").read_text()
