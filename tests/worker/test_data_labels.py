"""A label file gives the right labels, or a message with its line."""

from pathlib import Path

import pytest

from tests.worker.data_helpers import labels_of, put_images, real_data
from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data import LOADERS

EXPECTED = {"img/a b.png": 3, "img/é.JPG": 0}
PLAIN = "file,label\nimg/a b.png,3\nimg/é.JPG,0\n"
FORMS = {
    "plain": PLAIN,
    "bom": "\ufeff" + PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + PLAIN.replace(",", ";").replace("3", "3,00"),
    "tabs": PLAIN.replace(",", "\t"),
    "no header": "\ufeff" + PLAIN.partition("\n")[2],
    "blank rows": PLAIN.replace("\n", "\n\n,\n \n"),
    "padding": PLAIN.replace(",", " , ").replace("\n", "\xa0,,\n "),
    "backslashes": PLAIN.replace("img/", ".\\img\\"),
    "full paths": PLAIN.replace("img/", "C:\\Users\\me\\img\\"),
    "bare names": PLAIN.replace("img/", ""),
    "case": PLAIN.upper(),
    "decomposed": PLAIN.replace("é", "e\u0301"),
    "floats": PLAIN.replace("3", "3.0"),
    "exponent": PLAIN.replace("3", "3.000000000000000000e+00"),
    "title": "Labels, 2024; see a.png\n\n" + PLAIN,
    "spaces after quotes": '"file" ,"label"\n"img/a b.png" ,3\n"img/é.JPG" ,0',
    "joined with marks": 2 * ("\ufeff" + PLAIN),
    "joined": PLAIN + PLAIN,
    "swapped": '"Klasse","Datei"\n"3","img/a b.png"\n"0","img/é.JPG"',
    "more columns": ",Class,File, LABEL ,note\n0,cat,img/a b.png,3\n1,ant,img/é.JPG,0,blurred",
}


def read(root: Path, text: str, encoding: str = "utf-8") -> dict[str, int | None]:
    put_images(root, *EXPECTED)
    (root / "labels.csv").write_bytes(text.encode(encoding))
    return labels_of(root, labels="labels.csv")


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_same_labels(tmp_path: Path, form: str) -> None:
    assert read(tmp_path, FORMS[form]) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("3", "3.5"), "line 2: the label '3.5'"),
        (PLAIN.replace("3", "-1"), "line 2: the label '-1'"),
        (PLAIN.replace("3", "1.000"), "line 2: the label '1.000'"),
        (PLAIN.replace("3", "1,000"), "line 2: the row has 3 cells, not 2"),
        (PLAIN.replace("3", "cat"), "line 2: the label 'cat'"),
        (PLAIN.replace("3", "1.2E+03"), "line 2: the label '1.2E"),
        (PLAIN.replace("3", ""), "line 2: the label ''"),
        (PLAIN.replace("0", ""), "line 3: the label ''"),
        (PLAIN.replace("img/a b.png,3\n", ""), "no label for img/a b.png"),
        (PLAIN + "\nimg/c.png,1", "line 5: the data has no image 'img/c.png'"),
        (PLAIN + "C:\\other\\a b.png,3", "line 4: the data has no image"),
        (PLAIN + "a b.png,4", "line 4: img/a b.png has another label in labels.csv, line 2"),
        ("Labels\n0,img/a b.png,3\n1,img/é.JPG,0", "line 2: it is unclear which cell"),
        (PLAIN.replace("file,label", "file,id"), "line 1: .*'id'"),
        ("file\nimg/a b.png", "no row has"),
        ("", "no row has"),
    ],
)
def test_doubtful_files_are_refused(tmp_path: Path, text: str, message: str) -> None:
    with pytest.raises(InputError, match=rf"^labels\.csv.*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252"])
def test_other_encodings_are_refused_with_the_fix(tmp_path: Path, encoding: str) -> None:
    with pytest.raises(InputError, match=r"^labels\.csv, line .*CSV UTF-8"):
        read(tmp_path, PLAIN, encoding)


def test_rows_outside_the_glob_label_nothing(tmp_path: Path) -> None:
    put_images(tmp_path, "set/a.png", "set/train/a.png", "set/val/a.png")
    (tmp_path / "set/l.txt").write_text("a.png 1\ntrain/a.png 2\nval/a.png 3\n")
    assert labels_of(tmp_path, labels="set/l.txt", glob="*/val/*") == {"set/val/a.png": 3}


def test_a_table_of_its_own_and_an_ambiguous_name(tmp_path: Path) -> None:
    root, table = tmp_path / "data", tmp_path / "mine.csv"
    put_images(root, "x/a.png", "y/a.png")
    table.write_text("a.png,7")
    assert labels_of(root, labels=table, glob="y/*") == {"y/a.png": 7}
    with pytest.raises(InputError, match=r"^mine\.csv, line 1: .*x/a\.png or y/a\.png"):
        labels_of(root, labels=table)
    with pytest.raises(RecipeMismatch, match=r"no file 'mine\.csv'"):
        labels_of(root, labels="mine.csv")


def test_imagenet_labels() -> None:
    root = real_data("imagenet")
    data = LOADERS["image-folder"](root, size=[8, 8], normalize="none", labels="labels.csv")
    assert (data.sample_id(3), data[3][1]) == ("images/n01532829_house_finch.JPEG", 12)
