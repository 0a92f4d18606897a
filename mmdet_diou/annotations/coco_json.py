"""One COCO annotation file."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.forms import Annotations, Problem, box_areas
from mmdet_diou.annotations.layout import sort_corners
from mmdet_diou.annotations.reading import MAX_COORDINATE, BadFile, clean_name, read_json

# Ids pass through spreadsheets, pandas and JavaScript, and come back as 7, 7.0 or "7".
Id = int | float | str
_MEANT_AS = "a COCO annotation file"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    width: float | None = None
    height: float | None = None


class _Object(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: bool | float | None = None


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: Id | None = None
    supercategory: Id | None = None


class _Categories(msgspec.Struct):
    categories: list[_Category]


class _File(_Categories):
    images: list[_Image]
    annotations: list[_Object] | None = None


def as_written(value: Id) -> int | str:
    if isinstance(value, float):
        return int(value) if value.is_integer() else str(value)
    return value


def id_key(value: Id) -> int | str:
    """One value for all spellings of an id."""
    if isinstance(value, str):
        value = value.strip()
        return int(value) if _INTEGER.fullmatch(value) else value
    return as_written(value)


def look_up(values: Sequence[Id], positions: dict[int | str, int]) -> NDArray[np.int64]:
    """The position of each id, or -1."""
    found = {value: positions.get(id_key(value), -1) for value in set(values)}
    return np.fromiter(map(found.__getitem__, values), np.int64, len(values))


def corners_of(boxes: Sequence[tuple[float, float, float, float]]) -> NDArray[np.float64]:
    """COCO's x, y, width, height as corners."""
    corners = np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4)
    with np.errstate(all="ignore"):
        corners[:, 2:] += corners[:, :2]
    return corners


def is_finite(boxes: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray((np.abs(boxes) <= MAX_COORDINATE).all(axis=1))


def read_class_names(path: Path) -> list[str]:
    """The classes of :func:`read_coco_file`, mostly without building its objects."""
    categories = read_json(path, _Categories, _MEANT_AS).categories
    if _parents(categories):
        return list(read_coco_file(path, lambda names: [None] * len(names)).classes)
    return list(_classes(path, categories, set()))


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


def _classes(path: Path, categories: list[_Category], left_out: set) -> dict[str, int | str]:
    """Each class with its id, in the order of the ids, whatever the order in the file."""
    by_id: dict[int | str, _Category] = {}
    for category in categories:
        first = by_id.setdefault(id_key(category.id), category)
        if _name(first) != _name(category):
            both = f"{_name(first)!r} and {_name(category)!r}"
            raise BadFile(path, f"category id {category.id!r} is both {both}. Give each its own.")
    kept = [by_id[key] for key in sorted(by_id.keys() - left_out, key=id_order)]
    uses = Counter(map(_name, kept))
    classes = {}
    for category in kept:
        name, id_ = _name(category), as_written(category.id)
        classes[name if uses[name] == 1 else f"{name} ({id_})"] = id_
    return classes


def id_order(key: int | str) -> tuple[bool, int | str]:
    return isinstance(key, str), key


def _distinct_images(path: Path, images: list[_Image]) -> dict[int | str, _Image]:
    by_id: dict[int | str, _Image] = {}
    for image in images:
        first = by_id.setdefault(id_key(image.id), image)
        if first.file_name != image.file_name:
            both = f"{first.file_name!r} and {image.file_name!r}"
            raise BadFile(path, f"image id {image.id!r} is both {both}. Give each its own.")
    return by_id


def read_coco_file(
    path: Path, find_images: Callable[[list[str]], Sequence[Path | None]]
) -> Annotations:
    """Annotations' own ids are never read, so one of 0, or a repeated one, does no harm."""
    content: _File = read_json(path, _File, _MEANT_AS)
    objects = content.annotations or []
    images = _distinct_images(path, content.images)
    category_ids = [item.category_id for item in objects]
    unused_parents = _parents(content.categories).difference(map(id_key, set(category_ids)))
    classes = _classes(path, content.categories, unused_parents)

    labels = look_up(category_ids, {id_key(id_): n for n, id_ in enumerate(classes.values())})
    image_indices = look_up(
        [item.image_id for item in objects], {k: n for n, k in enumerate(images)}
    )
    boxes = corners_of([item.bbox for item in objects])
    finite = is_finite(boxes)
    source = str(path)
    problems = []
    usable = finite & (labels >= 0) & (image_indices >= 0)
    for row in np.flatnonzero(~usable):
        item = objects[row]
        if not finite[row]:
            cause = f"has the bbox {list(item.bbox)}. Give four finite numbers, not NaN."
        elif labels[row] < 0:
            cause = f'has category_id {item.category_id!r}, which "categories" lacks. Add it there.'
        else:
            cause = f'has image_id {item.image_id!r}, which "images" lacks. Add it there.'
        problems.append(Problem(source, f"annotations[{row}] {cause}"))
    boxes[~usable] = 0
    problems += sort_corners(
        boxes,
        lambda row: (source, f"annotations[{row}]"),
        "A bbox is x, y, width and height, and neither of the last two is negative.",
    )

    areas = np.array([item.area for item in objects], np.float64)
    # Exporters with no masks to measure write an area of 0, or none.
    areas = np.where(areas > 0, areas, box_areas(boxes).round(6))
    sizes = np.array([(i.width, i.height) for i in images.values()], np.float64).reshape(-1, 2)
    sizes[~((sizes > 0) & (sizes <= MAX_COORDINATE))] = 0
    names = [clean_name(image.file_name or "").replace("\\", "/") for image in images.values()]
    rows = np.flatnonzero(usable)
    rows = rows[np.argsort(image_indices[rows], kind="stable")]
    return Annotations(
        format="coco",
        classes=tuple(classes),
        category_ids=tuple(classes.values()),
        image_ids=tuple(as_written(image.id) for image in images.values()),
        image_paths=tuple(find_images(names)),
        image_sizes=sizes.round().astype(np.int64),
        boxes=boxes[rows],
        image_indices=image_indices[rows],
        labels=labels[rows],
        ignored=np.array([bool(item.iscrowd) for item in objects], np.bool_)[rows],
        areas=areas[rows],
        image_names=tuple(names),
        sources=(source,) * len(images),
        problems=tuple(problems),
    )
