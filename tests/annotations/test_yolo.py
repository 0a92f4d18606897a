import re

import numpy as np
import pytest
from PIL import ExifTags, Image

from mmdet_diou.annotations import open_dataset, read_detections
from mmdet_diou.annotations.formats.yolo import rows
from mmdet_diou.annotations.survey import survey
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation import evaluate
from tests.annotations.samples import (
    CAT,
    DOG,
    images_by_split,
    real_data,
    write,
    write_files,
    yolo_rows,
)

NAMES = "names: [cat, dog]\n"
CLEAN = yolo_rows()


def files(*paths):
    return dict.fromkeys(" ".join(paths).split())


ULTRALYTICS = files("images/train/a.jpg labels/train/a.txt images/val/a.jpg labels/val/a.txt")
IN_IMAGES = {"train": "images/train/a.jpg", "val": "images/val/a.jpg"}
ROBOFLOW = files("train/images/a.jpg train/labels/a.txt valid/images/a.jpg valid/labels/a.txt")
DARKNET = files("obj/{}.jpg obj/{}.txt") | {"obj.names": "cat\r\ndog\r\n\r\n"}
FLAT = files("images/{}.jpg labels/{}.txt")
NOTES = {"categories": [{"id": 1, "name": "dog"}, {"id": 0, "name": "cat"}]}


def with_yaml(text, base=ULTRALYTICS):
    return base | {"data.yaml": text}


LAYOUTS = {
    "ultralytics": (with_yaml(NAMES + "train: images/train\nval: images/val\ntest:\n"), IN_IMAGES),
    "another machine's path": (
        with_yaml(
            "path: C:\\me\\set\ntrain: images\\train\nvalidation: /home/me/set/Images/val/\n"
            "names:\n  1: dog\n  0: cat\n"
        ),
        IN_IMAGES,
    ),
    "old line ends": (with_yaml("nc: 2\rnames:\r- cat\r- dog"), IN_IMAGES),
    "names alone": (with_yaml(NAMES), IN_IMAGES),
    "no yaml": (ULTRALYTICS | {"classes.txt": "cat\ndog"}, IN_IMAGES),
    "a split that the yaml lacks": (with_yaml(NAMES + "train: images/train"), IN_IMAGES),
    "the yaml outranks folders": (
        with_yaml(NAMES + "train: images/val\nval: images/train"),
        {"train": IN_IMAGES["val"], "val": IN_IMAGES["train"]},
    ),
    "lists and several sources": (
        with_yaml(NAMES + "train: [images/train, more.txt]\nval: lists/v.txt")
        | files("images/x/a.jpg labels/x/a.txt")
        | {"more.txt": "./images/x/a.jpg\n", "lists/v.txt": "/mnt/set/images/val/a.jpg"},
        IN_IMAGES | {"train": "images/train/a.jpg images/x/a.jpg"},
    ),
    "roboflow": (
        with_yaml(
            "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\n" + NAMES,
            ROBOFLOW,
        )
        | {"README.roboflow.txt": "exported", "train/labels.cache": b"\x93NUMPY"},
        {"train": "train/images/a.jpg", "val": "valid/images/a.jpg"},
    ),
    "darknet": (
        DARKNET
        | {"obj.data": "train = data/t.txt\nvalid=data/v.txt\nnames = data/obj.names"}
        | {"t.txt": "data/obj/b.jpg", "v.txt": "data/obj/a.jpg"},
        {"train": "obj/b.jpg", "val": "obj/a.jpg"},
    ),
    "darknet without its .data": (
        DARKNET | {"train.txt": "data/obj/b.jpg", "test.txt": "data/obj/a.jpg"},
        {"test": "obj/a.jpg", "train": "obj/b.jpg"},
    ),
    "label studio": (
        FLAT | {"classes.txt": "dog\ncat\n", "notes.json": NOTES},
        {"all": "images/a.jpg images/b.jpg"},
    ),
    "a stray list of classes": (with_yaml(NAMES) | {"labels/val/classes.txt": "x\ny"}, IN_IMAGES),
    "a list of classes in each folder": (
        ULTRALYTICS
        | {"labels/train/classes.txt": "cat\ndog", "labels/val/classes.txt": "dog\ncat"}
        | {"labels/val/a.txt": yolo_rows(classes=("dog", "cat"))},
        IN_IMAGES,
    ),
    "runs beside the data": (
        FLAT
        | {"classes.txt": "cat\ndog", "runs/detect/train/args.yaml": "val: true\n"}
        | files("runs/detect/train/train_batch0.jpg runs/detect/predict/a.jpg")
        | {"runs/detect/predict/labels/a.txt": "0 0.5 0.5 0.1 0.1 0.9"},
        {"all": "images/a.jpg images/b.jpg"},
    ),
    "an image named like a list": (
        files("test_1.jpg test_1.txt train.jpg train.txt") | {"classes.txt": "cat\ndog"},
        {"all": "test_1.jpg train.jpg"},
    ),
}


def assert_cats_and_dogs(split):
    count = len(split.image_ids)
    assert [split.classes[label] for label in split.labels] == ["cat", "dog"] * count
    assert split.boxes == pytest.approx(np.array([CAT[1:], DOG[1:]] * count), abs=1e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_folders_as_tools_write_them(tmp_path, layout):
    content, expected = LAYOUTS[layout]
    dataset = open_dataset(write_files(tmp_path, content))
    assert (dataset.format, dataset.classes) == ("yolo", ("cat", "dog"))
    assert images_by_split(dataset) == expected
    for name in expected:
        assert_cats_and_dogs(dataset.load(name))
    assert not any(problem.fatal for problem in survey(dataset).problems)


def test_a_yaml_elsewhere_and_linked_images(tmp_path):
    root = write_files(tmp_path / "set", ULTRALYTICS)
    (root / "images/val").rename(tmp_path / "disk")
    (root / "images/val").symlink_to(tmp_path / "disk")
    text = NAMES + "path: ../set\ntrain: images/train\nval: images/val"
    for path in (write(tmp_path / "project/pets.yaml", text), tmp_path / "project"):
        dataset = open_dataset(path)
        assert (dataset.train_split, dataset.report_split) == ("train", "val")
        assert_cats_and_dogs(dataset.load("val"))


def test_a_val_that_is_train_gives_way_to_a_seeded_split(tmp_path):
    dataset = open_dataset(
        write_files(tmp_path, with_yaml(NAMES + "train: images\nval: images", FLAT))
    )
    assert (dataset.train_split, dataset.report_split) == ("train-train", "train-test")
    assert "val has the very images of train" in dataset.notes[0]


def test_a_missing_or_empty_file_is_no_object_and_a_file_without_an_image_is_listed(tmp_path):
    content = files("images/val/{}.jpg images/val/c.jpg labels/val/a.txt labels/val/d.txt")
    dataset = open_dataset(write_files(tmp_path, content | {"labels/val/b.txt": ""}))
    val = dataset.load("val")
    assert (val.image_ids, val.image_indices.tolist()) == (("a", "b", "c"), [0, 0])
    assert (val.classes, val.category_ids) == (("0", "1"), (0, 1))
    assert "d.txt: is not used" in dataset.notes[0]


def test_the_size_is_the_upright_images(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_files(tmp_path, {"val/a.txt": None, "classes.txt": "cat\ndog"})
    Image.new("RGB", (48, 64)).save(tmp_path / "val/a.jpg", exif=exif)
    assert_cats_and_dogs(open_dataset(tmp_path).load("val"))


def load(root, labels=CLEAN, text=NAMES):
    return open_dataset(write_files(root, with_yaml(text) | {"labels/val/a.txt": labels})).load(
        "val"
    )


def outline(number, x1, y1, x2, y2):
    return f"{number} {x1 / 64} {y1 / 48} {x2 / 64} {y1 / 48} {(x1 + x2) / 128} {y2 / 48}\n"


SAME_AS_CLEAN = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "tabs and blank lines": "\n" + CLEAN.replace(" ", "\t").replace("\n", " \n\n"),
    "commas": CLEAN.replace(" ", ", ") + ",,,,\n",
    "semicolons and decimal commas": CLEAN.replace(" ", ";").replace(".", ","),
    "decimal commas": CLEAN.replace(".", ","),
    "savetxt": "".join(
        " ".join(f"{float(f):.18e}" for f in row.split()) + "\n" for row in CLEAN.splitlines()
    ),
    "comment": "# class x y w h\n" + CLEAN,
    "polygons": outline(0, *CAT[1:]) + outline(1, *DOG[1:]),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_rows_as_people_save_them(tmp_path, form):
    assert_cats_and_dogs(load(tmp_path, SAME_AS_CLEAN[form]))


def test_keypoints_follow_the_box(tmp_path):
    pose = CLEAN.replace("\n", " 0.1 0.1 2 0.9 0.9 2\n")
    assert_cats_and_dogs(load(tmp_path, pose, NAMES + "kpt_shape: [2, 3]"))
    with pytest.raises(UserError, match="kpt_shape"):
        load(tmp_path, pose)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 0.5 0.5 0.1", "has 4 fields"),
        ("0 0.5 0.5 0.1 0.1 0.9", "as a prediction does"),
        ("cat 0.5 0.5 0.1 0.1", "whole number"),
        ("-1 0.5 0.5 0.1 0.1", "whole number"),
        ("0.5 0.5 0.1 0.1 0", "whole number"),
        ("2 0.5 0.5 0.1 0.1", "data.yaml has 2 classes"),
        ("0 nan 0.5 0.1 0.1", "no number"),
        ("0 32 24 10 10", "not pixels"),
        ("0 0.5 0.5 -0.1 0.1", "negative"),
        ("0 0.1 0.1 0.2 0.2 0.3 0.3 0.4", "an x and a y"),
    ],
)
def test_a_bad_row_is_named_with_its_line_and_cause(tmp_path, row, cause):
    with pytest.raises(UserError, match=rf"val/a\.txt: line 3 .*{re.escape(cause)}"):
        load(tmp_path, CLEAN + row)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("names: [cat, dog", "malformed YAML at line 1"),
        ("", "no YAML of a data set"),
        ("nc: 3\n" + NAMES, "nc: 3, but 2 names"),
        ("names: {a: cat}", "whole number"),
        ("names: [[cat], dog]", "plain text"),
        ("names: cat, dog", "is no file"),
        ("names: " + "[" * 900, "nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_yaml_is_named_with_its_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=rf"data\.yaml: .*{re.escape(cause)}"):
        load(tmp_path, text=text)


def test_a_blank_line_among_the_classes_is_refused_unless_it_is_double_spacing(tmp_path):
    write_files(tmp_path, FLAT | {"classes.txt": "\ncat\r\r\ndog\r\r\n"})
    assert open_dataset(tmp_path).classes == ("cat", "dog")
    write(tmp_path / "classes.txt", "cat\ndog\n\nemu\n")
    with pytest.raises(UserError, match="blank line after 'dog'"):
        open_dataset(tmp_path)


def test_a_list_opens_as_one_split(tmp_path):
    write_files(tmp_path, with_yaml(NAMES) | {"mine.txt": "images/val/a.jpg"})
    dataset = open_dataset(tmp_path / "mine.txt")
    assert dataset.splits == ("mine",)
    assert dataset.load("mine").image_paths == (tmp_path / "images/val/a.jpg",)


def test_a_yaml_is_only_data(tmp_path):
    mark = tmp_path / "ran"
    code = f"download: |\n  open('{mark}', 'w')\nx: !!python/object/apply:os.mkdir ['{mark}']\n"
    assert load(tmp_path, text="names: [no, 010]\n" + code).classes == ("no", "010")
    assert not mark.exists()


def test_labels_without_images_and_a_file_past_the_limit_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="fractions of an image, but none was found"):
        open_dataset(write_files(tmp_path / "bare", "labels/{}.txt"))
    monkeypatch.setattr(rows, "MAX_LABEL_BYTES", 10)
    with pytest.raises(UserError, match="larger than the limit"):
        load(tmp_path / "large")


@pytest.mark.parametrize("rounds", [60, pytest.param(3000, marks=pytest.mark.slow)])
def test_damaged_files_are_read_or_refused(tmp_path, rounds):
    rng = np.random.default_rng(rounds)
    sound = {
        "data.yaml": f"path: .\ntrain: [images/train]\nval: val.txt\nnc: 2\n{NAMES}",
        "val.txt": "./images/val/a.jpg\n",
        "labels/val/a.txt": CLEAN + outline(0, *CAT[1:]),
        "labels/classes.txt": "cat\ndog\n",
    }
    # No slash, and no dots: a damaged path must not lead out of the folder.
    pieces = [*b"\0\xff\n\r\t ,;:#-[]{}&*!|>'\"?%09e", b"nan", b"1e999", b"\xef\xbb\xbf", b"names:"]
    write_files(tmp_path, ULTRALYTICS | sound)
    for _ in range(rounds):
        name = rng.choice(list(sound))
        data = bytearray(sound[name].encode())
        for _ in range(rng.integers(1, 4)):
            start, piece = rng.integers(len(data) + 1), pieces[rng.integers(len(pieces))]
            data[start : start + rng.integers(3)] = [piece] if isinstance(piece, int) else piece
        write(tmp_path / name, bytes(data))
        try:
            dataset = open_dataset(tmp_path)
            survey(dataset).to_json()
            boxes = dataset.load(dataset.report_split).boxes
            assert np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all()
        except UserError as error:
            assert str(tmp_path) in str(error)
        write(tmp_path / name, sound[name])


def test_real_data_has_its_counts_and_scores_as_its_coco_copy_does(tmp_path):
    root = real_data("txl_pbc")
    found = survey(dataset := open_dataset(root)).to_json()
    counts = {name: (split["images"], split["boxes"]) for name, split in found["splits"].items()}
    assert counts == {"train": (1008, 18616), "val": (288, 5334), "test": (144, 2687)}
    assert found["classes"] == ["WBC", "RBC", "Platelets"]
    assert sum(split["boxes_repeated"] for split in found["splits"].values()) == 38
    assert "classes.txt: is not used" in dataset.notes[0]

    # The copy is made without the reader.
    images, objects = [], []
    for number, path in enumerate(sorted((root / "images/test").iterdir())):
        with Image.open(path) as image:
            size = np.array(image.size)
        images.append({"id": number, "file_name": path.name})
        for row in np.loadtxt(root / f"labels/test/{path.stem}.txt", ndmin=2):
            box = [*(row[1:3] - row[3:] / 2) * size, *row[3:] * size]
            objects.append({"image_id": number, "category_id": int(row[0]), "bbox": box})
    categories = [{"id": n, "name": name} for n, name in enumerate(found["classes"])]
    copy = {"images": images, "annotations": objects, "categories": categories}
    truths = [dataset.load("test"), open_dataset(write(tmp_path / "test.json", copy)).load("test")]
    assert truths[0].boxes == pytest.approx(truths[1].boxes, abs=1e-9)

    rng = np.random.default_rng(0)
    guesses = [
        item
        | {"file_name": images[item["image_id"]]["file_name"], "score": rng.random()}
        | {"bbox": (item["bbox"] * rng.uniform(0.97, 1.03, 4)).tolist()}
        for item in objects
    ]
    path = write(tmp_path / "found.json", guesses)
    scores = [evaluate(truth, read_detections(path, truth)).to_json() for truth in truths]
    assert 0.1 < scores[0]["AP"] < 0.9
    for key in ("AP", "AP75", "APs", "APm", "AR100"):
        assert scores[0][key] == pytest.approx(scores[1][key], abs=1e-9)
