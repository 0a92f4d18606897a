import json
import math
import re

import pytest
from shapely import affinity, geometry

from mmdet_diou.annotations import open_dataset
from mmdet_diou.annotations.images import image_files
from mmdet_diou.errors import UserError
from tests.annotations.samples import (
    CAT,
    coco_json,
    objects_of,
    real_data,
    voc_xml,
    write,
    write_coco,
    write_files,
    write_image,
)

CLEAN_OBJECTS = [
    (image, *rest)
    for image in (0, 1)
    for rest in (("cat", 5, 6, 25, 30, False, 480), ("dog", 30, 10, 60, 40, False, 900))
]


def changed(*edits):
    """Each edit is a section, a key, and a function of the old value or None to delete it."""
    content = coco_json()
    for section, key, change in edits:
        for item in content[section]:
            value = item.pop(key, None)
            if change:
                item[key] = change(value)
    return content


def with_ids(change):
    keys = ("images", "id"), ("annotations", "image_id"), ("annotations", "category_id")
    return changed(*((*key, change) for key in (*keys, ("categories", "id"))))


def with_parent(name):
    content = changed(("categories", "supercategory", lambda _: name))
    content["categories"].insert(0, {"id": 0, "name": name, "supercategory": "none"})
    return content


def load(root, content):
    write_coco(root / "annotations/instances_val.json", root / "val", coco_json())
    write(root / "annotations/instances_val.json", content)
    return open_dataset(root).load("val")


SAME_AS_CLEAN = {
    "clean": coco_json(),
    "annotation ids of 0": changed(("annotations", "id", lambda _: 0)),
    "no annotation ids": changed(("annotations", "id", None)),
    "no info": {key: value for key, value in coco_json().items() if key != "info"},
    "no area or iscrowd": changed(("annotations", "area", None), ("annotations", "iscrowd", None)),
    "area 0": changed(("annotations", "area", lambda _: 0)),
    "area NaN": changed(("annotations", "area", lambda _: float("nan"))),
    "iscrowd false": changed(("annotations", "iscrowd", bool)),
    "iscrowd as text": changed(("annotations", "iscrowd", str)),
    "iscrowd null": changed(("annotations", "iscrowd", lambda _: None)),
    "string ids": with_ids(lambda id_: f"id-{id_}"),
    "ids above 2**64": with_ids(lambda id_: 2**70 + id_),
    "ids spelled in two ways": changed(
        ("images", "id", str), ("annotations", "category_id", float)
    ),
    "numbers as text": changed(
        ("annotations", "bbox", lambda box: list(map(str, box))), ("images", "width", str)
    ),
    "no sizes": changed(("images", "width", None), ("images", "height", lambda _: None)),
    "backslashes": changed(("images", "file_name", lambda name: f"val\\{name}")),
    "labeller's paths": changed(("images", "file_name", lambda name: f"D:\\job\\{name.upper()}")),
    "unordered categories with gaps": coco_json(categories=(("dog", 90), ("cat", 7))),
    "padded names": changed(("categories", "name", " {} ".format)),
    "parent category": with_parent("pets"),
    "parent named as its child": with_parent("cat"),
    "objects in any order": coco_json()
    | {"annotations": sorted(coco_json()["annotations"], key=lambda item: item["category_id"])},
    "urls": changed(("images", "file_name", "https://host/b/{}?signature=a/b".format)),
    "label studio": changed(("images", "file_name", "/data/local-files/?d=my%20set/{}".format)),
    "quoted": changed(("images", "file_name", lambda name: f"%{ord(name[0]):X}.jpg")),
    "not turned": changed(("annotations", "attributes", lambda _: {"rotation": 0.0})),
    "half a turn": changed(("annotations", "attributes", lambda _: {"rotation": "180"})),
    "other attributes": changed(("annotations", "attributes", lambda _: [{"rotation": "left"}])),
    "a class of shapes": changed(("categories", "supercategory", lambda _: "shapes")),
    "image listed twice": coco_json() | {"images": coco_json()["images"] * 2},
    "bom": "\ufeff" + json.dumps(coco_json(), indent=2).replace("\n", "\r\n"),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_json_as_tools_write_it(tmp_path, form):
    annotations = load(tmp_path, SAME_AS_CLEAN[form])
    assert annotations.classes == ("cat", "dog")
    assert objects_of(annotations) == CLEAN_OBJECTS
    paths = [image.path for image in image_files(annotations)]
    assert paths == [tmp_path / "val/a.jpg", tmp_path / "val/b.jpg"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(coco_json())[:-30], "malformed JSON"),
        ("", "malformed JSON"),
        ('{"images": [], "annotations": []}', "categories"),
        ('{"images": [], "info": ' + "[" * 200_000, "nested too deeply"),
        (changed(("annotations", "bbox", lambda box: [float("nan"), *box[1:]])), "NaN"),
        (changed(("annotations", "bbox", lambda _: [])), "annotations[0].bbox"),
        (changed(("annotations", "bbox", lambda box: [*box, 0.5])), "bbox has 5 numbers"),
        (changed(("annotations", "image_id", lambda _: 9)), 'image_id 9, which "images" lacks'),
        (changed(("annotations", "category_id", lambda _: 0)), "category_id 0"),
        (changed(("images", "id", lambda _: 1)), "image id 1 is both 'a.jpg' and 'b.jpg'"),
        (changed(("categories", "id", lambda _: 1)), "category id 1 is both 'cat' and 'dog'"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_json_is_named_with_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=rf"instances_val\.json: .*{re.escape(cause)}"):
        load(tmp_path, content)


def test_splits_that_number_their_classes_differently_agree_by_name(tmp_path):
    write(tmp_path / "train/_annotations.coco.json", coco_json())
    write(tmp_path / "valid/_annotations.coco.json", coco_json(categories=(("dog", 1), ("cat", 2))))
    write(tmp_path / "test/_annotations.coco.json", coco_json(categories=(("dog", 5),)))
    dataset = open_dataset(tmp_path)
    train, valid, test = map(dataset.load, ("train", "valid", "test"))
    assert train.classes == valid.classes == test.classes == ("cat", "dog")
    assert train.labels.tolist() == valid.labels.tolist() == [0, 1, 0, 1]
    assert (valid.category_ids, test.category_ids, test.labels.tolist()) == (
        (2, 1),
        ("cat", 5),
        [1, 1],
    )


def test_an_object_without_a_bbox_takes_its_polygons_or_is_listed(tmp_path):
    content = coco_json()
    content["annotations"][0] |= {"bbox": [], "segmentation": [[5, 6, 9, 30], [25, 7, 6, 8]]}
    content["annotations"][3] |= {"bbox": None, "segmentation": {"counts": "", "size": [1, 1]}}
    annotations = load(tmp_path, content)
    assert objects_of(annotations) == CLEAN_OBJECTS[:3]
    (problem,) = annotations.problems
    assert "annotations[3].bbox is empty" in problem.message and not problem.fatal


@pytest.mark.parametrize("degrees", [90, 30, -100.5])
def test_a_turned_box_is_the_box_around_its_corners(tmp_path, degrees):
    x1, y1, x2, y2 = CAT[1:]
    around = affinity.rotate(geometry.box(x1, y1, x2, y2), degrees).bounds
    content = changed(("annotations", "attributes", lambda _: {"rotation": degrees}))
    assert load(tmp_path / "coco", content).boxes[0] == pytest.approx(around)

    rotation = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    cvat = voc_xml([CAT]).replace("</object>", f"<attributes>{rotation}</attributes></object>")
    turned = f"<cx>15</cx><cy>18</cy><w>20</w><h>24</h><angle>{math.radians(degrees)}</angle>"
    ro_label_img = re.sub("<bndbox>.*</bndbox>", f"<robndbox>{turned}</robndbox>", voc_xml([CAT]))
    write_files(tmp_path / "voc", {"a.xml": cvat, "b.xml": ro_label_img})
    for box in open_dataset(tmp_path / "voc").load("all").boxes:
        assert box + 1 == pytest.approx(around)


def test_used_categories_of_one_name_stay_apart(tmp_path):
    assert load(tmp_path, changed(("categories", "name", lambda _: "crane"))).classes == (
        "crane (1)",
        "crane (2)",
    )


@pytest.mark.parametrize(
    ("json_path", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}2017.json", "images/{}2017"),
        ("annotations/{}.json", "{}/images"),
        ("annotations/{}_coco.json", "{}_images"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/labels.json", "{}/data"),
        ("{}/annotations/instances_default.json", "{}/images"),
        ("{}.json", "{}"),
    ],
)
def test_each_split_finds_its_own_images_though_names_repeat(tmp_path, json_path, images):
    for split in ("train", "val"):
        write_coco(tmp_path / json_path.format(split), tmp_path / images.format(split), coco_json())
    (tmp_path / images.format("val") / "b.jpg").unlink()
    dataset = open_dataset(tmp_path)
    train, val = dataset.load(dataset.train_split), dataset.load(dataset.report_split)
    assert train.image_paths == tuple(
        tmp_path / images.format("train") / n for n in train.image_names
    )
    assert val.image_paths == (tmp_path / images.format("val") / "a.jpg", None)


def test_a_lone_json_is_one_split_and_other_json_files_are_passed_over(tmp_path):
    path = write(tmp_path / "data/result.json", coco_json())
    write(tmp_path / "data/detections.json", [])
    write(tmp_path / "data/notes.json", {"version": 1})
    image = write_image(tmp_path / "pictures/a.jpg")
    dataset = open_dataset(path, images=image.parent)
    assert dataset.load(dataset.splits[0]).image_paths == (image, None)
    assert objects_of(open_dataset(path.parent).load("all")) == CLEAN_OBJECTS


def test_cvat_exports_hold_the_same_objects():
    def objects(folder, shift):
        dataset = open_dataset(real_data("cvat_export") / folder)
        split = dataset.load(dataset.whole_split)
        stems = [name.removesuffix(".jpg") for name in split.image_names]
        rows = objects_of(split)
        found = sorted((stems[row[0]], row[1], *(v + shift for v in row[2:6])) for row in rows)
        return found, split.ignored.sum()

    original, difficult = objects("original_voc", 1)
    assert (len(original), difficult) == (273, 38)
    # CVAT drops <difficult>, and writes the same numbers in COCO, which counts from 0, as in VOC.
    assert objects("voc", 1) == objects("coco", 0) == (original, 0)
