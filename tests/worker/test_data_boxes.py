"""The `detection` loader: each format as people save it, and where the boxes land."""

import json
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.worker.data_helpers import real_data
from toolchain.worker.core.errors import InputError
from toolchain.worker.data.detection import Detection
from toolchain.worker.data.placement import WholePhoto

# Photo `a` is 200x100 with a dog and a cat. `b` shows nothing.
BOXES, CLASSES = [[10, 10, 30, 50], [50, 20, 100, 100]], [1, 0]
LINES = "1 0.2 0.3 0.2 0.4\n0 0.75 0.6 0.5 0.8\n"
YAML = "train: images/train\nval: images/val\nnames: [cat, dog]\n"


def coco(folder="", first=None, **changes):
    images = [{"id": 9, "file_name": f"{folder}a.png", "width": 200, "height": 100}]
    images.append({"id": 2, "file_name": f"{folder}b.png", "width": 200, "height": 100})
    boxes = [{"image_id": 9, "category_id": 18, "bbox": [20, 10, 40, 40]} | (first or {})]
    boxes.append({"image_id": 9, "category_id": 3, "bbox": [100, 20, 100, 80], "iscrowd": 0})
    classes = [{"id": 18, "name": "dog", "supercategory": "pets"}, {"id": 3, "name": "cat"}]
    whole = {"images": images, "annotations": boxes, "categories": classes} | changes
    return json.dumps(whole).replace("}, ", "},\n").replace("}], ", "}],\n")


def voc(*boxes, more=""):
    sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    each = (
        f"<object><name>{it[0]}</name>{more}<bndbox>{sides.format(*it[1:])}</bndbox></object>"
        for it in boxes
    )
    return "\n".join(["<annotation><filename>old name.jpg</filename>", *each, "</annotation>"])


PETS = ("dog", 20, 10, 60, 50), ("cat", "100.0", 20, 200, 100)
PART = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"


def photos(folder):
    return dict.fromkeys([f"{folder}a.png", f"{folder}b.png"])


def yolo(lines=LINES, settings=YAML):
    others = {"images/train/c.png": None, "labels/train/c.txt": "0 .5 .5 .1 .1"}
    return photos("images/val/") | others | {"labels/val/a.txt": lines, "data.yaml": settings}


def loaded(root, files, **args):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (200, 100)).save(root / name)
        else:
            (root / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return Detection(root, size=[100, 100], normalize="none", **args)


PARENT = [{"id": 0, "name": "pets"}, *json.loads(coco())["categories"]]
SAVED = {
    "coco": photos("val2017/")
    | {"annotations/instances_val2017.json": coco(), "annotations/captions_val2017.json": "{}"},
    "coco with other splits": photos("train/")
    | photos("valid/")
    | {
        "train/_annotations.coco.json": coco(annotations=[]),
        "valid/_annotations.coco.json": coco(categories=PARENT),
    },
    "coco from windows": photos("images/") | {"result.json": "\ufeff" + coco("C:\\me\\images\\")},
    "coco with text for numbers": photos("")
    | {"x.json": coco(first={"bbox": ["20", "10", "40.0", "40"], "image_id": "9"})},
    "yolo": yolo(),
    "yolo from windows": yolo(
        "\ufeff" + LINES.replace("\n", " \r\n\r\n").replace(".", ","),
        YAML.replace("val: images/", "val: D:\\set\\images\\"),
    ),
    "yolo with numbered names": yolo(
        settings="path: /home/me/set\nval: [images/val/]\nnames:\n  1: dog\n  0: cat"
    ),
    "yolo with outlines and scores": yolo("1 .1 .1 .3 .1 .3 .5\n0.0 0.75 0.6 0.5 0.8 0.93"),
    "yolo with points": yolo(LINES.replace("\n", " .5 .5 .4 .4\n"), YAML + "kpt_shape: [2, 2]"),
    "yolo with a list": yolo(settings=YAML.replace("images/val", "val.txt"))
    | {"val.txt": "./images/val/a.png\n/x/images/val/b.png"},
    "yolo from roboflow": photos("set/valid/images/")
    | photos("set/train/images/")
    | {
        "set/valid/labels/a.txt": LINES,
        "set/data.yaml": "val: ../valid/images\nnames: ['cat', 'dog']",
    },
    "yolo from labelimg": photos("") | {"a.txt": LINES, "classes.txt": "cat\ndog\n"},
    "voc": photos("JPEGImages/")
    | {"Annotations/a.xml": voc(*PETS, more=PART), "Annotations/b.xml": voc()},
    "voc with a list": photos("")
    | {
        "c.png": None,
        "a.xml": "\ufeff" + voc(*PETS),
        "b.xml": voc(),
        "c.xml": voc(),
        "ImageSets/Main/val.txt": "a\nb\n",
    },
}


@pytest.mark.parametrize("files", SAVED.values(), ids=SAVED)
def test_each_format_gives_the_same_boxes(tmp_path, files):
    data = loaded(tmp_path, files)
    (_, first), (_, second) = data[0], data[1]
    assert (len(data), data.app_labels, first["labels"].tolist()) == (2, ["cat", "dog"], CLASSES)
    assert "train" not in data.sample_id(0) and second["boxes"].shape == (0, 4)
    torch.testing.assert_close(first["boxes"], torch.tensor(BOXES).float())


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (yolo(LINES + "2 .5 .5 .1 .1"), "a.txt, line 3: there is no class 2"),
        (yolo("0 100 50 20 20"), "a.txt, line 1: 100 is not a fraction"),
        (yolo("\n0 .5 .5 .1"), "a.txt, line 2: the line has 4 numbers"),
        (yolo("cat .5 .5 .1 .1"), "a.txt, line 1: 'cat' is not a number"),
        (yolo("0 .5 .5 nan .1"), "a.txt, line 1: 'nan' is not a number"),
        (yolo(LINES.encode("utf-16")), "a.txt, line 1: byte 0xff is not UTF-8"),
        (yolo(settings=YAML + "a: [b"), "data.yaml, line 4: this is not YAML"),
        (yolo(settings=YAML.replace("images/val", "gone/images")), "`val` is 'gone/images'"),
        (
            photos("") | {"x.json": coco(first={"category_id": 4})},
            "x.json, line 3 (entry 1 of `annotations`): `categories` has no id 4",
        ),
        (
            photos("") | {"x.json": coco(first={"image_id": 4})},
            "line 3 (entry 1 of `annotations`): `images` has no id 4",
        ),
        (
            photos("") | {"x.json": coco(first={"bbox": [5, 5, -2, 2]})},
            "line 3 (entry 1 of `annotations`): the box has a negative",
        ),
        (
            photos("") | {"x.json": coco(first={"bbox": [900, 5, 2, 2]})},
            "line 3 (entry 1 of `annotations`): the box lies outside a.png",
        ),
        (photos("") | {"x.json": "\ufeff\r\n"}, "x.json: the file is empty"),
        (photos("") | {"a.xml": voc(*PETS), "b.xml": ""}, "b.xml: the file is empty"),
        (photos("") | {"x.json": coco()[:-9]}, "x.json, line 6: this is not JSON"),
        (
            photos("") | {"x.json": coco().replace("200", "300")},
            "a photo of 300x100, but a.png is 200x100",
        ),
        (
            {"a.png": None, "x.json": coco()},
            "x.json, line 2 (entry 2 of `images`): the data has no photo 'b.png'",
        ),
        (photos("") | {"x.json": coco(), "y.json": coco()}, "both x.json and y.json hold boxes"),
        (photos("1/") | {"x.json": coco("1/").replace("1/b", "2/a")}, "the only photo for both"),
        (
            photos("") | {"a.xml": voc(PETS[0], ("cat", 1, 2, "x", 4))},
            "a.xml, line 3: 'x' is not a number",
        ),
        (photos("") | {"a.xml": voc(("a & b", 1, 2, 3, 4))}, "a.xml, line 2: this is not XML"),
    ],
)
def test_a_label_that_does_not_fit_names_its_place(tmp_path, files, message):
    with pytest.raises(InputError, match=re.escape(message)):
        loaded(tmp_path, files)[0]


@pytest.mark.parametrize("form", ["coco", "yolo", "voc"])
def test_names_lead_to_the_models_classes(tmp_path, form):
    files = SAVED[form] | {"mine.names": "bird\nDog\nN/A\nN/A\ncat\n", "few.names": "cat"}
    data = loaded(tmp_path, files, classes="mine.names")
    assert data[0][1]["labels"].tolist() == [1, 4] and data.ids_of_the_labels is None
    with pytest.raises(InputError, match=r", line \d.*: the class 'dog' is not among the model's"):
        loaded(tmp_path, files, classes="few.names")


def test_crowds_and_difficult_objects_are_marked(tmp_path):
    crowd = photos("") | {"x.json": coco(first={"iscrowd": 1})}
    assert loaded(tmp_path / "coco", crowd)[0][1]["iscrowd"].tolist() == [1, 0]
    hard = photos("") | {"a.xml": voc(PETS[0], more="<difficult>1</difficult>")}
    assert loaded(tmp_path / "voc", hard)[0][1]["iscrowd"].tolist() == [1]


def test_a_photos_own_name_makes_no_split(tmp_path):
    assert len(loaded(tmp_path, SAVED["yolo from labelimg"] | {"valid ticket.png": None})) == 3


def test_photos_need_no_labels(tmp_path):
    data = loaded(tmp_path, photos("") | {"notes.txt": "Mine", "x.json": "{}"})
    assert len(data) == 2 and data[0][1] is None
    assert len(loaded(tmp_path, yolo(), labels="none")) == 5
    assert loaded(tmp_path, yolo(), split="train").sample_id(0) == "images/train/c.png"


@pytest.mark.parametrize("stated", [(200, 100), (100, 200)])
def test_the_stated_size_shows_whether_the_labels_follow_exif(tmp_path, stated):
    (exif := Image.Exif())[274] = 6
    (photo := Image.new("RGB", (200, 100))).paste("white", (0, 0, 100, 50))
    photo.save(tmp_path / "a.png", exif=exif)
    images = [{"id": 9, "file_name": "a.png", "width": stated[0], "height": stated[1]}]
    box = [0, 0, 100, 50] if stated == photo.size else [50, 0, 50, 100]
    pixels, label = loaded(tmp_path, {"x.json": coco(first={"bbox": box}, images=images)})[0]
    left, top, right, bottom = label["boxes"][0].round().long()
    assert pixels[..., top:bottom, left:right].mean() > 0.95


sides = st.tuples(st.integers(40, 300), st.integers(40, 300))


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(sides, sides, st.sampled_from(["stretch", "letterbox"]))
def test_a_box_covers_its_pixels_and_maps_back(photo, size, fit):
    box = [photo[0] // 4, photo[1] // 2, photo[0] * 3 // 4, photo[1]]
    (image := Image.new("RGB", photo)).paste("white", box)
    transform = WholePhoto(size, "none", fit)
    placement, white = transform.placement(photo), (transform(image)[0, 0] > 0.5).nonzero()
    placed = placement.into_the_input(torch.tensor([box]).float())
    seen = torch.cat([white.amin(0).flip(0), white.amax(0).flip(0) + 1])
    assert (placed[0] - seen).abs().max() <= 1.01
    torch.testing.assert_close(placement.into_the_photo(placed)[0], torch.tensor(box).float())
    if fit == "letterbox":
        assert placement.size[0] * photo[1] == pytest.approx(placement.size[1] * photo[0], abs=300)


def test_real_coco():
    data = Detection(real_data("coco"), size=[64, 64], normalize="none")
    labels = [data[it][1] for it in range(len(data))]
    counts = [
        sum(len(it["boxes"]) for it in labels),
        sum(int(it["iscrowd"].sum()) for it in labels),
    ]
    assert (len(data), counts, len(data.app_labels), max(data.ids_of_the_labels)) == (
        50,
        [382, 5],
        80,
        90,
    )
