"""One COCO annotation file."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.classes import distinct_names
from mmdet_diou.annotations.forms import Annotations, Problem, box_areas
from mmdet_diou.annotations.layout import enclose_turned, sort_corners
from mmdet_diou.annotations.memory import remembered
from mmdet_diou.annotations.names import Id, as_written, id_key, id_order, look_up
from mmdet_diou.annotations.reading import (
    MAX_COORDINATE,
    BadFile,
    clean_name,
    corners_of,
    is_finite,
    parse_number,
    read_json,
)

_MEANT_AS = "a COCO annotation file"
# Label Studio's /data/local-files/?d=PATH, and a signed address.
_URL_WITH_QUERY = re.compile(r"/[^?]*\?d=([^&]+).*|(\w+://[^?]+)\?.*")
_LISTS = ("classes", "category_ids", "image_ids", "image_names")
_ARRAYS = ("image_sizes", "boxes", "image_indices", "labels", "ignored", "areas")
_NO_BOX = (0.0, 0.0, 0.0, 0.0)


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    width: float | None = None
    height: float | None = None


class _Attributes(msgspec.Struct, gc=False):
    rotation: Any = None  # CVAT's, in degrees


class _Object(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    attributes: _Attributes | list | str | float | bool | None = None


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: Id | None = None
    supercategory: Id | None = None


class _Categories(msgspec.Struct):
    categories: list[_Category]


class _File(_Categories):
    images: list[_Image]
    annotations: list[_Object] | None = None


class _Outline(msgspec.Struct, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw()


class _Outlines(msgspec.Struct):
    annotations: list[_Outline]


def read_coco_file(
    path: str, find_images: Callable[[list[str]], Sequence[Path | None]]
) -> Annotations:
    """A file that cannot be read gives no image, and its problem."""
    try:
        parsed = remembered("coco", [path], lambda: _parse(path, read_json(path, _File, _MEANT_AS)))
    except BadFile as error:
        parsed = _parse(path, _File([], [])) | {"problems": [error.problem]}
    lists: dict[str, Any] = {name: tuple(parsed[name]) for name in _LISTS}
    return Annotations(
        format="coco",
        image_paths=tuple(find_images(parsed["image_names"])),
        sources=(path,) * len(parsed["image_ids"]),
        problems=tuple(Problem(*problem) for problem in parsed["problems"]),
        **lists,
        **{name: parsed[name] for name in _ARRAYS},
    )


def read_class_names(path: str) -> list[str]:
    """The classes of :func:`read_coco_file`, mostly without building its objects."""

    def read() -> list[str]:
        categories = read_json(path, _Categories, _MEANT_AS).categories
        if _parents(categories):
            return list(read_coco_file(path, lambda names: [None] * len(names)).classes)
        return list(_classes(path, categories, set()))

    return remembered("coco classes", [path], read)


def _name(category: _Category) -> str:
    name = "" if category.name is None else clean_name(str(category.name))
    return name or str(as_written(category.id))


def _parents(categories: list[_Category]) -> set[int | str]:
    """Roboflow's: a category that others name as their supercategory, and that has none itself."""
    named = {clean_name(str(category.supercategory)) for category in categories}
    return {
        id_key(category.id)
        for category in categories
        if _name(category) in named and str(category.supercategory or "none").lower() == "none"
    }


def _classes(path: str, categories: list[_Category], left_out: set) -> dict[str, int | str]:
    """Each class with its id, in the order of the ids, whatever the order in the file."""
    by_id: dict[int | str, _Category] = {}
    for category in categories:
        first = by_id.setdefault(id_key(category.id), category)
        if _name(first) != _name(category):
            both = f"{_name(first)!r} and {_name(category)!r}"
            raise BadFile(path, f"category id {category.id!r} is both {both}. Give each its own.")
    kept = [by_id[key] for key in sorted(by_id.keys() - left_out, key=id_order)]
    return distinct_names([(_name(item), as_written(item.id)) for item in kept])


def _distinct_images(path: str, images: list[_Image]) -> dict[int | str, _Image]:
    by_id: dict[int | str, _Image] = {}
    for image in images:
        first = by_id.setdefault(id_key(image.id), image)
        if first.file_name != image.file_name:
            both = f"{first.file_name!r} and {image.file_name!r}"
            raise BadFile(path, f"image id {image.id!r} is both {both}. Give each its own.")
    return by_id


def _file_name(image: _Image) -> str:
    name = clean_name(image.file_name or "")
    if "?" in name and (url := _URL_WITH_QUERY.fullmatch(name)):
        name = clean_name(unquote(url[1] or url[2]))
    return name.replace("\\", "/")


def _outline_boxes(path: str, rows: list[int]) -> dict[int, tuple[float, ...]]:
    """The bounds of the polygons of those annotations that have some."""
    boxes = {}
    try:
        outlines = read_json(path, _Outlines, _MEANT_AS).annotations
    except BadFile:
        return {}
    for row in rows:
        try:
            polygons = msgspec.json.decode(outlines[row].segmentation, type=list[list[float]])
            points = np.concatenate(polygons).reshape(-1, 2)
            boxes[row] = (*points.min(axis=0), *np.ptp(points, axis=0))
        except ValueError:  # none, a mask, or no pairs of numbers
            continue
    return boxes


def _boxes(path: str, objects: list[_Object]) -> tuple[NDArray, NDArray[np.bool_], list[Problem]]:
    """The upright corners of each object, and which objects have any."""
    written: list[Any] = [item.bbox or () for item in objects]
    has_box = np.fromiter(map(len, written), np.int64, len(written)) == 4
    odd = np.flatnonzero(~has_box).tolist()
    outlined = _outline_boxes(path, [row for row in odd if not written[row]]) if odd else {}
    has_box[list(outlined)] = True
    problems = []
    for row in odd:
        place, count = f"annotations[{row}].bbox", len(written[row])
        written[row] = outlined.get(row, _NO_BOX)
        if count:
            problems.append(
                Problem(path, f"{place} has {count} numbers. Give x, y, width, height.")
            )
        elif row not in outlined:
            message = f"{place} is empty and it has no polygon, so that object is left out."
            problems.append(Problem(path, message, fatal=False))
    if problems and not has_box.any():
        problems = [Problem(path, f"{problems[0].message} No annotation has a box.")]
    boxes = corners_of(written)
    turns = {
        row: degrees
        for row, item in enumerate(objects)
        if item.attributes is not None and row not in outlined
        if (degrees := parse_number(str(getattr(item.attributes, "rotation", 0))))
        if np.isfinite(degrees)
    }
    with np.errstate(all="ignore"):
        boxes[list(turns)] = enclose_turned(boxes[list(turns)], np.array(list(turns.values())))
    return boxes, has_box, problems


def _parse(path: str, content: _File) -> dict[str, Any]:
    """Annotations' own ids are never read, so one of 0, or a repeated one, does no harm."""
    objects = content.annotations or []
    images = _distinct_images(path, content.images)
    category_ids = [item.category_id for item in objects]
    unused_parents = _parents(content.categories)
    if unused_parents:
        unused_parents -= set(map(id_key, set(category_ids)))
    classes = _classes(path, content.categories, unused_parents)

    labels = look_up(category_ids, {id_key(id_): n for n, id_ in enumerate(classes.values())})
    image_indices = look_up(
        [item.image_id for item in objects], {k: n for n, k in enumerate(images)}
    )
    boxes, has_box, problems = _boxes(path, objects)
    finite = is_finite(boxes)
    usable = finite & (labels >= 0) & (image_indices >= 0)
    for row in np.flatnonzero(has_box & ~usable):
        item = objects[row]
        if not finite[row]:
            cause = f"has the bbox {list(item.bbox or ())}. Give four finite numbers, not NaN."
        elif labels[row] < 0:
            cause = f'has category_id {item.category_id!r}, which "categories" lacks. Add it there.'
        else:
            cause = f'has image_id {item.image_id!r}, which "images" lacks. Add it there.'
        problems.append(Problem(path, f"annotations[{row}] {cause}"))
    boxes[~usable] = 0
    problems += sort_corners(
        boxes,
        lambda row: (path, f"annotations[{row}]"),
        "A bbox is x, y, width and height, and neither of the last two is negative.",
    )

    areas = np.array([item.area for item in objects], np.float64)
    # Exporters with no masks to measure write an area of 0, or none.
    areas = np.where(areas > 0, areas, box_areas(boxes).round(6))
    sizes = np.array([(i.width, i.height) for i in images.values()], np.float64).reshape(-1, 2)
    sizes[~((sizes > 0) & (sizes <= MAX_COORDINATE))] = 0
    rows = np.flatnonzero(usable & has_box)
    rows = rows[np.argsort(image_indices[rows], kind="stable")]
    return {
        "classes": list(classes),
        "category_ids": list(classes.values()),
        "image_ids": [as_written(image.id) for image in images.values()],
        "image_names": list(map(_file_name, images.values())),
        "image_sizes": sizes.round().astype(np.int64),
        "boxes": boxes[rows],
        "image_indices": image_indices[rows],
        "labels": labels[rows],
        "ignored": np.array([bool(item.iscrowd) for item in objects], np.bool_)[rows],
        "areas": areas[rows],
        "problems": problems,
    }
