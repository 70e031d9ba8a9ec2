"""Every byte of real outputs is searched for the samples, and for paths of this machine."""

import html
import shutil
import sys
from pathlib import Path

import pytest

from tests.builds.hub_recipes import EIGHT
from tests.project import Project
from tests.voc_tree import noise_png
from tests.workflow_tools import commands_in, run_step

JPEG = (b"/9j/", b"\xff\xd8\xff\xe0")
PHOTOS = {"loader": "image-folder", "args": {"size": 16, "normalize": "none"}, "private": None}
REBUILD = ("verify", "--rebuild", "--executor", "native", "--jobs", "1")
GOSSIP = """
from loaders import Noise

class Gossip(Noise):
    def __init__(self, root):
        super().__init__(root)
        self.root = root

    def sample_id(self, index):
        return f"patient-{index}"

    def __getitem__(self, index):
        print("the diagnosis is in", self.root.resolve(), flush=True)
        raise ValueError(f"a bad diagnosis in {self.root.resolve()}")
"""


def leaks(project, *places, secrets=(b"patient", b"diagnosis", *JPEG)):
    machine = (project.folder.parent, Path.home(), Path(sys.prefix), Path(__file__).parents[2])
    wanted = [*secrets, *(f"{it}/".encode() for it in machine)]
    files = [it for place in places for it in (place, *place.rglob("*")) if it.is_file()]
    assert files
    return {
        (file.name, it)
        for file in files
        for content in [file.read_bytes()]
        for it in wanted
        if it in content or it.decode("latin-1") in html.unescape(content.decode("latin-1"))
    }


def on_actions(project):
    summary = project.folder.parent / "summary"
    project.variables |= {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    return summary


def annotations(project, said):
    texts = [text for name, _, text in commands_in(said.stderr) if name == "error"]
    assert texts
    (file := project.folder.parent / "annotations").write_text("\n".join(texts))
    return file


@pytest.fixture(scope="session")
def clinic(once):
    def prepare(project):
        (project.folder / "data/note.txt").unlink()
        for number in range(8):
            folder = project.folder / "data" / ("benign", "malign")[number % 2]
            folder.mkdir(exist_ok=True)
            (folder / f"patient {number}.png").write_bytes(noise_png(number))
        project.recipe(data=PHOTOS)
        (project.folder / "said").write_text(project.build("--jobs", "1").stderr)

    return once("clinic", prepare)


@pytest.fixture
def copy(clinic, project):
    shutil.rmtree(project.folder)
    shutil.copytree(clinic.folder, project.folder)
    shutil.copytree(clinic.cache / "stages", project.cache / "stages")
    return project


def test_by_default_only_the_builders_own_report_shows_samples(clinic, tmp_path):
    clinic.run("merge", "dist", "--out", tmp_path / "merged")
    clinic.run("android", "dist/small", "--out", tmp_path / "app")
    assert not leaks(clinic, clinic.folder / "dist", tmp_path)
    manifest = clinic.manifest()
    assert manifest["labels"] == ["benign", "malign"]
    drawn = manifest["calibration"]["samples"] + manifest["evaluation"]["samples"]
    assert sorted(drawn) == [f"#{it}" for it in range(8)]
    worst = manifest["artifacts"][0]["evaluation"]["worst_samples"]
    assert {it["id"] for it in worst} == set(manifest["evaluation"]["samples"])
    own = clinic.private_folder() / "report.html"
    assert str(own) in (clinic.folder / "said").read_text()
    assert "patient " in own.read_text() and "base64,/9j/" in own.read_text()


def test_a_failed_gate_shows_no_sample(copy):
    summary = on_actions(copy)
    copy.recipe(data=PHOTOS, gates={"min_sqnr_db": 150})
    said = copy.build(status=4)
    assert not leaks(copy, copy.folder / "dist/small.failed", summary, annotations(copy, said))
    assert "the least is 150 dB" in summary.read_text()


def test_the_recipe_can_show_more_or_less_and_never_a_path(copy):
    hashes = copy.hashes()
    copy.recipe(data=PHOTOS | {"private": True})
    copy.build()
    assert not leaks(copy, copy.folder / "dist", secrets=(b"patient", b"benign", *JPEG))
    copy.recipe(data=PHOTOS | {"private": False})
    copy.build()
    found = {it for _, it in leaks(copy, copy.folder / "dist")}
    assert found == {b"patient", b"/9j/"} and copy.hashes() == hashes


def test_an_error_names_its_sample_only_to_the_builder(project):
    failed = project.folder / "dist/small.failed"
    (project.folder / "gossip.py").write_text(GOSSIP)
    project.recipe(data={"loader": "gossip.py:Gossip", "private": None})
    said = project.build(status=1)
    name = said.stderr.partition("draw failed at sample ")[2].partition(":")[0]
    assert name.startswith("patient-") and "a bad diagnosis" in said.stderr
    assert str(project.private_folder() / "build.log") in said.stderr
    assert "the diagnosis is in /" in project.log()
    secrets = (name.encode(), b"in <data>")
    assert not leaks(project, failed, secrets=secrets)

    summary = on_actions(project)
    said = project.build(status=1)
    assert not leaks(project, failed, summary, annotations(project, said), secrets=secrets)
    assert "draw failed at a sample" in said.stderr and name not in said.stderr
    assert "diagnosis" not in said.stderr

    project.recipe(data={"loader": "gossip.py:Gossip", "private": False})
    pages = (failed, summary, annotations(project, project.build(status=1)))
    found = leaks(project, *pages, secrets=secrets)
    assert {it for _, it in found} == set(secrets) and ("build.log", b"in <data>") in found


def test_by_default_an_include_may_not_reach_the_data(copy):
    summary = on_actions(copy)
    copy.recipe(data=PHOTOS, include="**/*.png")
    said = copy.build(status=2)
    assert "the data is private" in said.stderr
    assert not leaks(copy, summary, annotations(copy, said))


def test_the_action_stores_no_stage_with_a_sample(copy):
    run_step(copy, "finish", {"recipes": "small.yaml"}, BUILD_OUTCOME="failure")
    stored = {it.name for it in (copy.cache / "stages").glob("*/*")}
    assert any(it.endswith(".pte") for it in stored)
    assert not any(it.endswith(".safetensors") for it in stored)
    assert not leaks(copy, copy.cache / "stages")


def test_a_private_output_rebuilds_where_its_data_lay(clinic, tmp_path):
    shutil.copytree(clinic.folder / "dist/small", tmp_path / "copy")
    elsewhere = Project(tmp_path, clinic.cache)
    assert elsewhere.run(*REBUILD, "copy").stdout.split() == ["small-cpu.pte", "identical"]


@pytest.mark.slow
def test_elsewhere_source_says_where_the_data_is_once(clinic, project):
    shutil.copytree(clinic.folder / "dist/small", project.folder / "copy")
    shutil.copytree(clinic.folder / "data", project.folder / "moved")
    assert "--source data=PATH" in project.run(*REBUILD, "copy", status=3).stderr
    project.run(*REBUILD, "copy", "--source", "data=moved")
    project.run(*REBUILD, "copy")


@pytest.mark.slow
def test_no_text_is_published_and_no_name_of_a_lone_file(project, tiny):
    rows = (tiny / "texts/all.csv").read_text()
    (project.folder / "patient diary.csv").write_text(rows)
    data = {"source": {"path": "patient diary.csv"}, "loader": "text", "args": {"tokens": 16}}
    model = {"factory": None, "hub": {"path": str(tiny / "llama")}, "task": "text-generation"}
    changes = {"model": model | {"args": {"context": 32}}, "targets": {"one": EIGHT}}
    project.recipe(data=data | {"private": False}, **changes)
    project.build("--out", "open")
    texts = project.artifacts(out="open")["one"]["evaluation"]["texts"]
    written = [it["float"].encode() for it in texts if len(it["float"].split()) > 2]
    assert written and leaks(project, project.folder / "open", secrets=written)
    project.recipe(data=data | {"private": True}, **changes)
    project.build()
    typed = [it.partition(",")[0].encode() for it in rows.splitlines()[1:]]
    assert not leaks(project, project.folder / "dist", secrets=[b"patient", *written, *typed])
    assert written[0].decode() in html.unescape(
        (project.private_folder() / "report.html").read_text()
    )
    assert "identical" in project.run(*REBUILD, "dist/small").stdout
