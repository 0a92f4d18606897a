"""Small data sets, written as labelling tools write them."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SIZE = (64, 48)
CAT, DOG = ("cat", 5, 6, 25, 30), ("dog", 30, 10, 60, 40)
_REAL_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def real_data(name):
    if not (_REAL_DATA / name).exists():
        pytest.skip(f"the public data set {name} is not at ../shared/data")
    return _REAL_DATA / name


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_image(path, size=SIZE):
    """Noise that differs from path to path."""
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(path)
    return path


def voc_xml(objects=(CAT, DOG), filename="a.jpg", size=SIZE):
    """An object is a name and four corners, then perhaps its ``difficult``."""
    text = f"<annotation>\n<filename>{filename}</filename>\n"
    text += f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
    for name, x1, y1, x2, y2, *difficult in objects:
        text += f"<object><name>{name}</name><difficult>{sum(difficult)}</difficult>\n<bndbox>"
        text += f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        text += "</bndbox></object>\n"
    return text + "</annotation>\n"


def write_voc(root, objects, **splits):
    """``objects`` maps each image id to its objects, or is ids that all get a cat and a dog."""
    if not isinstance(objects, dict):
        objects = dict.fromkeys(objects, (CAT, DOG))
    for image_id, own in objects.items():
        write(root / "Annotations" / f"{image_id}.xml", voc_xml(own, f"{image_id}.jpg"))
        write_image(root / "JPEGImages" / f"{image_id}.jpg")
    for name, ids in splits.items():
        write(root / "ImageSets" / "Main" / f"{name}.txt", "".join(f"{id_}\n" for id_ in ids))
    return root


def coco_json(names=("a.jpg", "b.jpg"), categories=(("cat", 1), ("dog", 2))):
    """Each image holds a cat and a dog."""
    ids = dict(categories)
    boxes = [
        (image, ids[name], [x1, y1, x2 - x1, y2 - y1])
        for image in range(1, len(names) + 1)
        for name, x1, y1, x2, y2 in (CAT, DOG)
        if name in ids
    ]
    return {
        "info": {},
        "images": [
            {"id": n, "file_name": name, "width": SIZE[0], "height": SIZE[1]}
            for n, name in enumerate(names, 1)
        ],
        "annotations": [
            {"id": n, "image_id": image, "category_id": category, "bbox": box}
            | {"area": box[2] * box[3], "iscrowd": 0}
            for n, (image, category, box) in enumerate(boxes, 1)
        ],
        "categories": [{"id": id_, "name": name} for name, id_ in categories],
    }


def write_coco(json_path, image_folder, content):
    for image in content["images"]:
        write_image(image_folder / image["file_name"])
    return write(json_path, content)


def yolo_rows(objects=(CAT, DOG), classes=("cat", "dog"), size=SIZE):
    w, h = size
    return "".join(
        f"{classes.index(name)} {(x1 + x2) / 2 / w} {(y1 + y2) / 2 / h} "
        f"{(x2 - x1) / w} {(y2 - y1) / h}\n"
        for name, x1, y1, x2, y2 in objects
    )


def write_files(root, files):
    """A mapping of paths to content, or to None for an image, or an XML or label file of a cat
    and a dog. A path with ``{}`` stands for the same with each of ``a`` and ``b``."""
    files = dict.fromkeys(files.split()) if isinstance(files, str) else files
    for pattern, content in files.items():
        for path in {root / pattern.replace("{}", stem) for stem in "ab"}:
            if content is None and path.suffix not in (".xml", ".txt"):
                write_image(path)
            elif content is None:
                write(path, voc_xml(filename="") if path.suffix == ".xml" else yolo_rows())
            else:
                write(path, content)
    return root


def images_by_split(dataset):
    """Each split on disk, with its images' paths from the root, in one line."""
    names = ["all"] if dataset.report_split == "test" and "seeded" in str(dataset.notes) else None
    return {
        name: " ".join(p.relative_to(dataset.tree.root).as_posix() for p in split.image_paths)
        for name in names or dataset.splits
        for split in [dataset.load(name)]
    }


def objects_of(annotations):
    """What must not depend on how a file was spelled."""
    return [
        (int(image), annotations.classes[label], *box.tolist(), bool(ignored), float(area))
        for image, label, box, ignored, area in zip(
            annotations.image_indices,
            annotations.labels,
            annotations.boxes,
            annotations.ignored,
            annotations.areas,
            strict=True,
        )
    ]
