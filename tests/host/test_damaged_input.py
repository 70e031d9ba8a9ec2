"""Whatever is wrong with a recipe, a lock, a manifest or a .pte, the error is ours and names it."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.host.records import places, replaced
from tests.project import NPU, SMALL, Project
from toolchain.cli.commands import app
from toolchain.errors import PtebuildError
from toolchain.store.hashing import sha256_of

PASSED = (0, "")
NO_PTE = r"model\.pte is (cut off or damaged|not an ExecuTorch program)"
RELEASED = Path(__file__).with_name("released") / "format-1"
GONE = object()
TEXTS = [
    "",
    " ",
    "a",
    "../..",
    "/",
    "~nobody/x",
    "**.json",
    "**",
    "a\0b",
    "x" * 5000,
    "a.py:f",
    "https://[",
]
NESTED = [[], [None], ["a"], [[]], {}, {"a": None}]
STRANGE = st.sampled_from([GONE, None, True, -1, 0, 10**400, 1.5, *TEXTS, *NESTED])
EXAMPLES = int(os.environ.get("PTEBUILD_TEST_MUTATIONS", "120"))
seeded = settings(derandomize=True, deadline=None, max_examples=EXAMPLES, database=None)


def command(*arguments):
    """The exit status, and the error's message if there is one."""
    try:
        return app(list(map(str, arguments)), standalone_mode=False) or 0, ""
    except PtebuildError as error:
        return error.exit_status, str(error)


def mutated(data, document):
    path, value = data.draw(st.sampled_from(list(places(document)))), data.draw(STRANGE)
    document = json.loads(json.dumps(replaced(document, path, None if value is GONE else value)))
    if value is GONE:
        parent = document
        for key in path[:-1]:
            parent = parent[key]
        del parent[path[-1]]
    return document


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    base = tmp_path_factory.mktemp("damaged")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PTEBUILD_CACHE_DIR", str(base / "cache"))
        yield Project(base / "project", base / "cache").folder


RICH = SMALL | {
    "extends": None,
    "name": "rich",
    "include": ["*.py"],
    "python_path": ["data"],
    "toolchain": {"executorch": "1.6.0", "qnn": "2.51.0", "packages": []},
    "model": {"factory": "nets.py:small", "weights": {"path": "nets.py"}, "slices": {"a": {}}},
    "targets": {"npu": NPU | {"overrides": [{"op": "linear", "precision": "16a8w"}]}},
    "gates": {"max_size": "1MB", "max_size_growth": "5%", "allow_cpu_ops": ["a"]},
    "limits": {"memory": "1GiB", "stage_timeout": "1m"},
}


def test_what_is_mutated_is_sound(folder):
    """Otherwise every mutation could be refused for the same reason."""
    (folder / "rich.yaml").write_text(yaml.safe_dump(RICH))
    assert command("check", folder / "rich.yaml") == PASSED
    recipe, lock = recipe_and_short_lock(folder)
    recipe.with_suffix(".lock").write_text(json.dumps(lock))
    assert command("lock", recipe, "--offline", "--locked") == PASSED
    manifest = json.dumps(json.loads((RELEASED / "manifest.json").read_text())).encode()
    assert command("verify", copy_with_fresh_sums(folder, "manifest.json", manifest)) == PASSED


@seeded
@given(st.data())
def test_a_mutated_recipe(folder, data):
    (folder / "rich.yaml").write_text(yaml.safe_dump(mutated(data, RICH)))
    checked, matrix = (command(it, folder / "rich.yaml") for it in ("check", "matrix"))
    assert matrix == PASSED or checked != PASSED
    for status, message in {checked, matrix} - {PASSED}:
        assert status == 2 and re.match(r".*rich\.yaml:\d+: \S", message), message


def recipe_and_short_lock(folder):
    (recipe := folder / "locked.yaml").write_text(yaml.safe_dump(SMALL))
    if not (good := folder / "good.json").exists():
        assert command("lock", recipe, "--offline") == PASSED
        shutil.copy(recipe.with_suffix(".lock"), good)
    lock = json.loads(good.read_text())
    lock["environment"] = {kind: listed[:2] for kind, listed in lock["environment"].items()}
    return recipe, lock


@seeded
@given(st.data())
def test_a_mutated_lock(folder, data):
    recipe, lock = recipe_and_short_lock(folder)
    (file := recipe.with_suffix(".lock")).write_text(text := json.dumps(mutated(data, lock)))
    status, message = locked = command("lock", recipe, "--offline")
    explained = command("build", recipe, "--explain", "--offline")
    built = command("build", recipe, "--offline", "--executor", "native", "--out", folder / "dist")
    if locked == PASSED:
        assert command("lock", recipe, "--offline", "--locked") == PASSED
        assert explained == PASSED and built[0] == 3  # the cache has no environment
    else:
        assert status == built[0] == 2 and explained == locked
        assert "locked.lock is not a lock" in message and file.read_text() == text


def copy_with_fresh_sums(folder, name, content):
    shutil.rmtree(folder / "copy", ignore_errors=True)
    copy = shutil.copytree(RELEASED, folder / "copy")
    (copy / name).write_bytes(content)
    files = [it for it in copy.rglob("*") if it.is_file() and it.name != "SHA256SUMS"]
    (copy / "SHA256SUMS").write_text(
        "".join(f"{sha256_of(it)}  {it.relative_to(copy)}\n" for it in files)
    )
    return copy


@seeded
@given(st.data())
def test_a_mutated_manifest(folder, data):
    changed = mutated(data, sound := json.loads((RELEASED / "manifest.json").read_text()))
    copy = copy_with_fresh_sums(folder, "manifest.json", json.dumps(changed).encode())
    status, message = verified = command("verify", copy)
    is_unreadable = "manifest.json is damaged" in message
    # The provenance binds all but `run`.
    if is_unreadable or json.dumps(changed | {"run": 0}) != json.dumps(sound | {"run": 0}):
        assert status == 5 and (is_unreadable or "does not match its record" in message), message
    else:
        assert verified == PASSED
    assert command("merge", copy, "--out", folder / "merged") == verified
    there, back = command("diff", RELEASED, copy), command("diff", copy, RELEASED, "--json")
    assert there == back
    if is_unreadable or changed["artifacts"] == sound["artifacts"]:
        assert there == (verified if is_unreadable else PASSED)


@seeded
@given(st.data())
def test_a_mutated_pte(folder, data):
    content = bytearray((RELEASED / "format-1-cpu.pte").read_bytes())
    start = data.draw(st.integers(0, 1400))
    change = data.draw(st.binary(min_size=1, max_size=4) | st.just(bytes(64)))
    content[start : start + len(change)] = change
    (file := folder / "model.pte").write_bytes(content)
    status, message = inspected = command("inspect", file)
    assert inspected == PASSED or (status == 2 and re.search(NO_PTE, message)), message
    assert command("inspect", file, "--json") == inspected


@seeded
@given(st.data())
def test_a_pte_that_is_cut_off_anywhere_is_refused(folder, data):
    content = (RELEASED / "format-1-cpu.pte").read_bytes()
    (folder / "model.pte").write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    status, message = command("inspect", folder / "model.pte")
    assert status == 2 and re.search(NO_PTE, message), message


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"include": ["**.json"]}, "include: '**.json'"),
        ({"data": {"source": {"path": "~no-such-user/x"}}}, "data.source.path: there is no"),
        ({"data": {"source": {"path": "loop"}}}, "data.source"),
        ({"model": {"factory": "long.py:build"}}, "long.py:1: Python cannot parse"),
    ],
)
def test_check_names_what_it_cannot_follow(project, changes, expected):
    (project.folder / "loop").symlink_to("loop")
    (project.folder / "long.py").write_text("x = " + " + ".join(["1"] * 20_000))
    assert expected in project.run("check", project.recipe(**changes), status=2).stderr


def test_diff_refuses_truncated_ranges_and_a_size_that_is_gone(project):
    (ranges,) = RELEASED.glob("ranges/*")
    copy = copy_with_fresh_sums(project.folder, ranges.relative_to(RELEASED), b"{")
    assert "missing or damaged" in project.run("diff", RELEASED, copy, status=5).stderr
    values = json.loads((RELEASED / "manifest.json").read_text())
    del values["artifacts"][0]["bytes"]
    copy = copy_with_fresh_sums(project.folder, "manifest.json", json.dumps(values).encode())
    assert "is not the file" in project.run("diff", RELEASED, copy, status=5).stderr


def test_diff_never_calls_a_missing_file_identical(project):
    values = json.loads((RELEASED / "manifest.json").read_text())
    values["artifacts"][0]["status"] = "gate-failed"
    copy = copy_with_fresh_sums(project.folder, "manifest.json", json.dumps(values).encode())
    (copy / "format-1-cpu.pte").unlink()
    assert "The files differ" in project.run("diff", RELEASED, copy, status=5).stdout


def test_merge_names_a_null_peak(project):
    values = json.loads((RELEASED / "manifest.json").read_text())
    values["run"]["peak_memory_bytes"] = None
    copy = copy_with_fresh_sums(project.folder, "manifest.json", json.dumps(values).encode())
    assert "peak_memory_bytes" in project.run("merge", copy, status=5).stderr


def test_inspect_refuses_a_header_followed_by_zeros(project):
    (project.folder / "hollow.pte").write_bytes(b"\x1c\0\0\0ET12" + bytes(4096))
    assert "cut off or damaged" in project.run("inspect", "hollow.pte", status=2).stderr
