"""The chat that `ptebuild android` writes, in a JVM, on built files and against transformers."""

import json
import os
import shutil
import subprocess

import pytest

from tests.builds.hub_recipes import taught_chats
from tests.docs import ROOT
from tests.in_environment import locked_environment
from tests.phone.programs import link_chat, why_not_here

pytestmark = pytest.mark.slow
NPU_FILE, CPU_FILE = "small-npu-SM8650.pte", "small-cpu.pte"
TOKENIZER = "assets/tokenizer-for-chat.json"
on_each_backend = pytest.mark.parametrize("file", [NPU_FILE, CPU_FILE])


@pytest.fixture(scope="session")
def kit(once):
    if why := "there is no javac" if not shutil.which("javac") else why_not_here():
        pytest.skip(why)

    def prepare(project):
        taught_chats(project, calibration=5, evaluation=0)
        project.build("--jobs", "1")
        project.run("android", "dist/small", "--out", "app", "--package", "com.example")
        link_chat(project.folder / "app/native", project.folder / "libraries")
        sources = [*project.folder.glob("app/**/*.java"), ROOT / "tests/phone/App.java"]
        strict = ["--release", "8", "-Xlint:all,-options", "-Werror"]
        subprocess.run(["javac", *strict, "-d", project.folder / "classes", *sources], check=True)

    return once("chat kit", prepare).folder


@pytest.fixture(scope="session")
def answers(kit):
    return json.loads((kit / "answers.json").read_text())


@pytest.fixture(scope="module")
def emulator():
    with locked_environment("resnet18") as (_, variables, _):
        yield {"LD_LIBRARY_PATH": variables["LD_LIBRARY_PATH"]}


@pytest.fixture
def talk(kit, emulator, tmp_path):
    def run(file, *lines):
        """The ending and the text of each answer, or the name and the message of an exception."""
        (script := tmp_path / "script").write_text("\n".join(lines))
        java = ["java", "-Xcheck:jni", f"-Djava.library.path={kit}/libraries", "-cp", "../classes"]
        command = [*java, "App", file, script, tmp_path / "notes"]
        subprocess.run(command, cwd=kit / "app", env=os.environ | emulator, check=True)
        notes = (tmp_path / "notes").read_bytes().decode()
        return [tuple(it.split("\ue001")) for it in notes.split("\ue000")]

    return run


def stopped(*texts):
    return [("STOP_TOKEN", it) for it in texts]


@on_each_backend
def test_each_turn_is_answered_as_transformers_answers_it(talk, answers, file):
    zoe, bob, french, *_ = answers["chats"]
    assert (zoe, bob[1], french[1]) == (["Hi 😀 日本", "Zoé í!"], "Bob.", "C'est Bob")
    said = talk(
        file,
        *("ask:I am Zoe\u0301", "ask:Who?"),
        *("system:French", "ask:I am Bob", "ask:Who?"),
        *("reset:", "ask:I am Bob", "ask:Who?"),
        *("complete:once", "ask:a <|end|>"),
    )
    assert said == stopped(*zoe, *french, *bob, answers["plain"], "no end")


@on_each_backend
def test_the_end_of_the_context_ends_an_answer_and_refuses_a_question(talk, answers, file):
    (counted,), bob = answers["chats"][3], answers["chats"][1]
    long, full, first, refused, second = talk(
        file, "ask:Count", "ask:Who?", "reset:", "ask:I am Bob", f"ask:{'x' * 70}", "ask:Who?"
    )
    assert long == ("END_OF_CONTEXT", counted) and counted.startswith("0 1 2 3 4")
    assert full[0] == refused[0] == "ContextFullException" and "holds 96" in full[1]
    assert [first, second] == stopped(*bob)


def test_a_listener_ends_an_answer_and_a_seed_repeats_a_draw(talk, answers):
    drawn = ("reset:", "temperature:3", "ask:I am Bob")
    cut, first, again, cold, refused = talk(
        CPU_FILE,
        *("interrupt:Count", *drawn, *drawn),
        *("reset:", "temperature:0.01", "ask:I am Bob", "temperature:NaN"),
    )
    assert cut == ("LISTENER", "0") and first == again != cold
    assert [cold] == stopped(answers["chats"][1][0]) and refused[0] == "IllegalArgumentException"


def test_misuse_is_an_exception_and_the_file_opens_again(talk, answers, kit, tmp_path):
    content = (kit / "app" / NPU_FILE).read_bytes()
    (unknown := tmp_path / "unknown.pte").write_bytes(content.replace(b"QnnBackend", b"QnnBackenx"))
    *errors, answer = talk(
        NPU_FILE,
        *(f"open:{TOKENIZER}", "close:", "close:", "ask:Who?"),
        *("open:assets/tokenizer.json", "open:absent", "open:Chat.java", f"load:{unknown}"),
        *(f"open:{TOKENIZER}", "ask:I am Bob"),
    )
    words = ("open already", "closed", "not this model's", "no file", "cannot read", "failed with")
    for (name, message), wanted in zip(errors, words, strict=True):
        assert name == "IllegalStateException" and wanted in message
    assert [answer] == stopped(answers["chats"][1][0])
