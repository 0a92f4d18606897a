"""YOLO's predictions: a text file for each image that has any, in fractions of that image."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.forms import Annotations
from mmdet_diou.annotations.names import Reference, describe_ids, id_key, id_order, is_an_image_of
from mmdet_diou.annotations.reading import BadFile, clean_name, parse_number, read_lines
from mmdet_diou.annotations.results import devkit
from mmdet_diou.annotations.results.written import Column, Written, known_classes
from mmdet_diou.errors import UserError

_ROW = "class cx cy w h confidence"
_CLASS_LIST = "classes.txt"
# A detector's box may reach past the border, but not by the size of the image.
_LARGEST_FRACTION = 2.0


def recognises(files: Mapping[str, Path], truth: Annotations) -> bool:
    """Whether the files are named after images, where the devkit's are named after classes.

    Their rows look alike. Where the names do not tell, YOLO's numbers are the fractions.
    """
    stems = [name[: -len(".txt")] for name in files]
    of_images = any(is_an_image_of(truth, stems))
    if of_images != any(devkit.names_a_class(path, truth) for path in files.values()):
        return of_images
    lines = (
        line for name, path in files.items() if name != _CLASS_LIST for line in read_lines(path)
    )
    fields = next(filter(None, map(str.split, lines)), [])
    return len(fields) >= 5 and all(abs(parse_number(f)) <= _LARGEST_FRACTION for f in fields[1:])


def read(files: Mapping[str, Path], truth: Annotations) -> Written:
    meanings, notes = _class_meanings(files.get(_CLASS_LIST), truth)
    places, classes, rows = [], [], []
    for name, path in files.items():
        if path.name == _CLASS_LIST or path.stem.lower() in ("readme", "license", "licence"):
            continue
        for number, line in enumerate(read_lines(path), 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            try:
                label, *values = _parse(line)
                classes.append(_meaning(label, meanings))
            except ValueError as error:
                raise BadFile(path, f"line {number} is {line[:80]!r}, {error}") from None
            rows.append(values)
            places.append((name, number))
    numbers = np.array(rows, np.float64).reshape(-1, 5)
    centres, half_sides = numbers[:, :2], numbers[:, 2:4] / 2
    return Written(
        boxes=np.hstack([centres - half_sides, centres + half_sides]),
        scores=numbers[:, 4].copy(),
        images=Column.of(name[: -len(".txt")] for name, _ in places).map(Reference),
        classes=Column.of(classes),
        where=lambda row: (files[places[row][0]], f"line {places[row][1]}"),
        notes=notes,
        names_first=True,
        image_sizes=partial(_image_sizes, truth),
    )


def _parse(line: str) -> list[float]:
    values = list(map(parse_number, line.split()))
    if len(values) == 5:
        raise ValueError("which has no confidence. Ultralytics adds it with save_conf=True.")
    if len(values) != 6 or not all(map(math.isfinite, values)):
        raise ValueError(f"not the six numbers {_ROW!r}.")
    if max(map(abs, values[1:5])) > _LARGEST_FRACTION:
        raise ValueError(f"but the box in {_ROW!r} is in fractions of the image, not pixels.")
    return values


def _meaning(label: float, meanings: Mapping[float, Reference]) -> Reference:
    if label not in meanings:
        raise ValueError(f"but the classes are numbered from 0 to {max(meanings, default=0)}.")
    return meanings[label]


def _class_meanings(
    listing: Path | None, truth: Annotations
) -> tuple[dict[float, Reference], tuple[str, ...]]:
    """The class that each number stands for, and a note where that had to be assumed."""
    if listing:
        lines = enumerate(map(clean_name, read_lines(listing)))
        return {number: Reference(None, name) for number, name in lines if name}, ()
    by_id = {id_key(id_): name for name, id_ in zip(*known_classes(truth), strict=True)}
    if truth.format == "yolo":
        return {n: Reference(None, name) for n, name in by_id.items() if isinstance(n, int)}, ()
    # As converters to YOLO number them, and as Ultralytics numbers COCO's 80 classes.
    names = [by_id[id_] for id_ in sorted(by_id, key=id_order)]
    note = (
        f"YOLO's class numbers were read as {describe_ids(names, range(len(names)))}. For another "
        f"order, put a {_CLASS_LIST} beside the predictions."
    )
    return {number: Reference(None, name) for number, name in enumerate(names)}, (note,)


def _image_sizes(truth: Annotations, images: NDArray[np.int64]) -> NDArray[np.int64]:
    from mmdet_diou.annotations.images import ImageFile  # loads Pillow, which `eval` can do without

    sizes = truth.image_sizes.copy()
    for image in np.unique(images[(sizes[images] <= 0).any(axis=1)]).tolist():
        if (path := truth.image_paths[image]) is None:
            raise UserError(
                "YOLO's boxes are fractions of their image, and the truth has neither the size "
                f"nor the file of the image {truth.image_ids[image]!r}. Add either."
            )
        file = ImageFile.open(path)
        sizes[image] = file.width, file.height
    return sizes[images]
