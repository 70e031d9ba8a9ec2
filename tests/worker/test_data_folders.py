"""Which files are samples, in which order, and with which class."""

import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.datasets import ImageFolder

from tests.worker.data_helpers import labels_of, put_images
from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data import LOADERS
from toolchain.worker.data.listing import File, find_files

NAMES = ["B.JPG", "a b/10.Png", "a b/9.jpeg", "f.png", "é.png", "猫/й.webp"]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("step", [1, -1])
def test_order_ignores_creation_and_unicode_form(tmp_path: Path, form: str, step: int) -> None:
    put_images(tmp_path, *(unicodedata.normalize(form, name) for name in NAMES[::step]))
    assert list(labels_of(tmp_path)) == NAMES


def test_order_ignores_the_locale(tmp_path: Path) -> None:
    put_images(tmp_path, *NAMES)
    script = (
        "import sys; from toolchain.worker.data.listing import *;"
        "print(ascii([f.id for f in find_files(File('', sys.argv[1]), ('',))]))"
    )
    output = subprocess.check_output(
        [sys.executable, "-X", "utf8=0", "-c", script, tmp_path],
        env={"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0"},
        cwd=Path(__file__).parents[2],
        text=True,
    )
    assert output.strip() == ascii(NAMES)


def test_a_name_that_is_not_utf8_gets_a_valid_id(tmp_path: Path) -> None:
    put_images(tmp_path, os.fsdecode(b"caf\xe9.png"))
    assert list(labels_of(tmp_path)) == [r"caf\xe9.png"]


def test_one_name_in_two_forms_is_refused(tmp_path: Path) -> None:
    put_images(tmp_path, "\xe9.png", "e\u0301.png")
    with pytest.raises(InputError, match="Unicode forms"):
        labels_of(tmp_path)


def test_junk_is_neither_sample_nor_class(tmp_path: Path) -> None:
    junk = [".DS_Store", "cat/._a.png", "__MACOSX/cat/a.png", "cat/Thumbs.db", ".git/a.png"]
    put_images(tmp_path, "cat/a.png", "dog/a.png", "notes.txt", *junk)
    assert labels_of(tmp_path) == {"cat/a.png": 0, "dog/a.png": 1}


@pytest.mark.parametrize("wrapper", ["", "pets-v1/images/"])
def test_classes_equal_torchvision(tmp_path: Path, wrapper: str) -> None:
    root = tmp_path / wrapper
    put_images(root, "10/a.png", "9/a.png", "Zoo/x/a.png", "ant/a.png", "ant-b/a.png", "z.png")
    (root / "Empty").mkdir()
    reference = ImageFolder(root, allow_empty=True).samples
    expected = {str(Path(path).relative_to(tmp_path)): label for path, label in reference}
    assert labels_of(tmp_path) == {**expected, f"{wrapper}z.png": None}


def test_flat_folders_and_splits_are_not_classes(tmp_path: Path) -> None:
    put_images(tmp_path, "train/cat/a.png", "val/ant/a.png", "val/cat/a.png", "val/cow/a.png")
    assert set(labels_of(tmp_path).values()) == {None}
    assert labels_of(tmp_path / "train") == {"cat/a.png": None}
    assert labels_of(tmp_path, glob="val/c*/*.PNG") == {"val/cat/a.png": 1, "val/cow/a.png": 2}


def test_links_work_and_loops_end(tmp_path: Path) -> None:
    put_images(tmp_path, "data/cat/a.png", "store/b.png")
    links = {
        "data/dog": "../store",
        "data/again": ".",
        "data/cat/up": "../..",
        "store/x": "../data",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    assert labels_of(tmp_path / "data") == {"cat/a.png": 0, "dog/b.png": 1}


@pytest.mark.parametrize("target", ["gone", "dog"])
def test_broken_link_is_named_unless_outside_the_glob(tmp_path: Path, target: str) -> None:
    put_images(tmp_path, "ant/a.png", "cat/a.png")
    (tmp_path / "dog").symlink_to(target)
    with pytest.raises(InputError, match=f"^dog: the link to {target} is broken"):
        labels_of(tmp_path)
    assert labels_of(tmp_path, glob="??t/*") == {"ant/a.png": 0, "cat/a.png": 1}


def test_unreadable_folder_is_named(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    put_images(tmp_path, "cat/a.png", "dog/a.png")
    scandir = os.scandir

    def guarded(path: str) -> object:  # File modes do not stop root.
        if path.endswith("dog"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"^dog: permission"):
        patch.setattr(os, "scandir", guarded)
        labels_of(tmp_path)


def test_nothing_to_load(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="holds no image"):
        labels_of(tmp_path)
    put_images(tmp_path, "x/a.png", "x/b.JXL")
    with pytest.raises(RecipeMismatch, match=r"'\*\.png' matches no image.*x/a\.png"):
        labels_of(tmp_path, glob="*.png")
    with pytest.raises(InputError, match=r"^x/b\.JXL: .*Convert"):
        labels_of(tmp_path)


def test_no_descriptor_stays_open(tmp_path: Path) -> None:
    put_images(tmp_path, *NAMES)
    before = len(list(Path("/dev/fd").iterdir()))
    data = LOADERS["image-folder"](tmp_path, size=[2, 2], normalize="none")
    assert len(list(data)) == len(NAMES)
    assert len(list(Path("/dev/fd").iterdir())) == before


@pytest.fixture(scope="module")
def tree(tmp_path_factory: pytest.TempPathFactory) -> Path:
    root = tmp_path_factory.mktemp("tree")
    folders = ["", "a/", "b/", "ab/", "a/a/", "a/b/", "b/a/b/"]
    put_images(root, *(folder + name for folder in folders for name in ("a.png", "b.png")))
    return root


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(
    folders=st.lists(st.sampled_from(["a", "b", "*", "**", "?b", "[ab]", "."]), max_size=4),
    name=st.sampled_from(["*", "a.png", "b*", "a"]),
)
def test_globs_select_what_pathlib_selects(tree: Path, folders: list[str], name: str) -> None:
    glob = "/".join([*folders, name])
    expected = {str(path.relative_to(tree)) for path in tree.glob(glob) if path.is_file()}
    assert [f.id for f in find_files(File("", str(tree)), (".png",), glob)] == sorted(expected)
