"""What is taken out of a manifest before it is published."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.host.records import artifact, evaluation, manifest
from toolchain.output.machine_paths import HOME, MachinePaths, up_to_a_path
from toolchain.output.privacy import Privacy

PATHS = MachinePaths(
    {Path("/home/ann"): HOME, Path("/home/ann/My Scans"): "data", Path("/data"): "weights"}
)


@pytest.mark.parametrize(
    ("text", "published"),
    [
        ("no /home/ann/My Scans/a.png here", "no <data>/a.png here"),
        ("\x1b[1m/home/ann/My Scans", "\x1b[1m<data>"),
        ("at /home/ann/acme/run.py:3", "at .../run.py:3"),
        ("at /home/anna/run.py", "at .../run.py"),
        ("No such file: '/mnt/Big Disk/x y.bin'", "No such file: '.../x y.bin'"),
        ('File "/opt/e/lib/python3.12/site-packages/torch/fx.py"', 'File ".../torch/fx.py"'),
        ("file:///srv/wheels/a.whl", "file://.../a.whl"),
        ("/data, not my/data or /database", "<weights>, not my/data or /database"),
        *((it, it) for it in ("https://h.example/a/b", "1 / 2, a/b/c, x // 2", "../up/here")),
    ],
)
def test_paths_go_and_other_slashes_stay(text, published):
    assert PATHS.hidden_in(text) == published


def test_an_unknown_message_ends_before_its_first_path():
    assert up_to_a_path("copies /srv/Ann Lee.png; narrow it") == "copies ..."


@given(st.text(min_size=1).map(lambda it: f"QQ{it}QQ"))
def test_no_name_of_any_form_is_published(name):
    figures = evaluation(
        worst_samples=[{"id": name, "sqnr_db": 1.0, "picture": "/9j/QQ"}],
        texts=[{"id": name, "float": name, "pte": name}],
    )
    gates = [{"gate": "min_sqnr_db", "passed": False, "detail": f"worst on {name}, 3 of 4"}]
    whole = manifest(
        artifact(evaluation=figures, gates=gates),
        evaluation={"samples": [name], "truncated": [name], "floor_samples": [name]},
    )
    whole.run["warnings"] = [f"draw: ResourceWarning: unclosed file {name!r}"]
    published = Privacy(None, PATHS, {name: 7, "3": 3}).manifest(whole)
    assert "QQ" not in published.text() and published.evaluation.samples == ["#7"]
    assert published.artifacts[0].gates[0].detail == "worst on #7, 3 of 4"


def test_public_data_keeps_what_only_looks_like_a_path():
    texts = [{"id": "/home/ann/My Scans/a.txt", "float": "cd /usr/bin", "pte": "cd /usr/lib"}]
    whole = manifest(artifact(evaluation=evaluation(texts=texts)), labels=["/m/09x0r"])
    wanted = whole.text().replace("/home/ann/My Scans", "<data>")
    assert json.loads(Privacy(False, PATHS).manifest(whole).text()) == json.loads(wanted)
