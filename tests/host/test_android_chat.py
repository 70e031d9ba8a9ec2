"""The chat's sources for each kind of model. tests/builds/test_chat_kit.py runs them on files."""

import json
import shutil
import subprocess

import pytest

from tests.host import records
from tests.host.fault_server import sha256
from tests.host.test_android import described, npu
from toolchain.output.folder import publish

HOSTILE = '"); } \\u0022 \\\\u000a é\\u0041 */ \n\r\0 😀 {{ 1 }}'
PIECES = {"start": HOSTILE, "around_system": None, "after_question": "", "after_answer": "</s>"}
DECODING = {"kind": "tokens", "stop_ids": [4], "bos_id": 1, "num_bos": 0, "chat": PIECES}
VOCABULARY = {"▁a": 0, "<0xC3>": 1, "<0xA9>": 2, "<0xF0>": 3, "</s>": 4}
TOKENIZER = {
    "added_tokens": [{"id": 4, "content": "</s>", "special": True}],
    "normalizer": {"type": "Replace"},
    "pre_tokenizer": None,
    "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
    "model": {"type": "BPE", "vocab": VOCABULARY},
}
# It writes its vocabulary in order, and prints what it is given to encode.
SCRIPTED = """
package ptebuild;
public class LanguageModel {
    private int next;
    public LanguageModel(java.io.File pte, java.io.File tokenizer) {}
    public int context() { return 32; }
    public int[] encode(String text) { print(text); return new int[] {0}; }
    public String piece(int token) { return new String[] {%s}[token]; }
    public float[] read(int[] tokens, int start) {
        float[] scores = new float[5];
        scores[next++] = 1;
        return scores;
    }
    public void close() {}
    public static boolean print(String text) {
        System.out.println(java.util.Arrays.toString(text.codePoints().toArray()));
        return true;
    }
    public static void main(String[] unused) {
        new Chat(null, null).%s("b</s>", LanguageModel::print);
    }
}
"""


@pytest.fixture
def android(project):
    def run(tokenizer=TOKENIZER, decoding=DECODING):
        content = json.dumps(tokenizer).encode()
        assets = {"tokenizer.json": sha256(content)}
        manifest = described(
            npu("SM8650"), task="text-generation", decoding=decoding, assets=assets
        )
        files = {f"recipe/{name}": it for name, it in records.RECIPE_FILES.items()}
        files |= {manifest.artifacts[0].file: records.PTE, "assets/tokenizer.json": content}
        output = publish(project.folder / "dist", manifest, files).folder
        return project.run("android", output, "--out", "app").stderr

    return run


@pytest.mark.skipif(not shutil.which("javac"), reason="there is no javac")
@pytest.mark.parametrize(
    ("pieces", "method", "prompt"),
    [(PIECES, "ask", f"{HOSTILE}b< /s>"), (None, "complete", "b</s>")],
)
def test_texts_stay_text_and_characters_stay_whole(project, android, pieces, method, prompt):
    assert ("no chat template" in android(decoding=DECODING | {"chat": pieces})) == (not pieces)
    source = SCRIPTED % (", ".join(map(json.dumps, VOCABULARY)), method)
    (project.folder / "LanguageModel.java").write_text(source)
    strict = ["--release", "8", "-Xlint:all,-options", "-Werror", "-encoding", "ascii"]
    compiling = ["javac", *strict, "-d", ".", "app/Chat.java", "LanguageModel.java"]
    subprocess.run(compiling, cwd=project.folder, check=True)
    said = subprocess.check_output(["java", "ptebuild.LanguageModel"], cwd=project.folder)
    assert ["".join(map(chr, json.loads(it))) for it in said.splitlines()] == [prompt, " a", "é"]


def test_the_kit_brings_its_own_executorch(project, android):
    assert "AAR" not in android()
    lines = (project.folder / "app/ptebuild.gradle.kts").read_text()
    assert "qnn-runtime:2.51.0" in lines and "org.pytorch" not in lines
    assert (project.folder / "app/native/decoder.h").is_file()


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"decoding": None}, "an earlier ptebuild"),
        ({"tokenizer": []}, "cannot be read"),
        ({"tokenizer": TOKENIZER | {"model": {"type": "Unigram"}}}, "the model 'Unigram'"),
        ({"tokenizer": TOKENIZER | {"pre_tokenizer": {"type": "Metaspace"}}}, "'Metaspace'"),
        ({"tokenizer": TOKENIZER | {"added_tokens": [{"rstrip": True}]}}, "keeps the spaces"),
    ],
)
def test_no_chat_is_written_that_would_read_other_tokens(project, android, changes, why):
    android()
    said = android(**changes)
    assert "Chat.java is not written" in said and why in said
    assert [it.name for it in project.folder.glob("app/**/*.java")] == ["ModelPicker.java"]
