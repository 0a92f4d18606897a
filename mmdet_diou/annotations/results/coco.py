"""COCO results JSON: a list of detections, alone or beside tables of images and categories."""

import os
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.formats import FORMATS
from mmdet_diou.annotations.forms import Annotations, Detections
from mmdet_diou.annotations.names import Id, Reference, describe_ids, id_key, is_an_image_of
from mmdet_diou.annotations.reading import BadFile, read_json
from mmdet_diou.annotations.results import large_json
from mmdet_diou.annotations.results.written import Column, Written, known_classes
from mmdet_diou.files import atomic_writer

# After the id come the keys under which detectors write a name. Those that say so for certain
# are first; the others may hold anything, and count only where the truth has that name.
_IMAGE_KEYS = ("image_id", "file_name", "filename", "image_name", "image_path", "img_path", "image")
_CLASS_KEYS = ("category_id", "category_name", "class_name", "category", "class", "label", "name")
_CERTAIN_IMAGE_KEYS, _CERTAIN_CLASS_KEYS = 5, 2

_MEANT_AS = "a COCO results file"
_ROWS_AT_ONCE = 50_000
# What `predict` writes beside its results, whose ids it explains.
_IMAGE_LIST = "images.json"

_Result: Any = msgspec.defstruct(
    "_Result",
    [
        ("bbox", tuple[float, float, float, float]),
        ("score", float),
        *((keys[0], Id | None, None) for keys in (_IMAGE_KEYS, _CLASS_KEYS)),
        *((key, Any, None) for key in (*_IMAGE_KEYS[1:], *_CLASS_KEYS[1:])),
    ],
)


class _Entry(msgspec.Struct):
    id: Id
    name: Id | None = None
    file_name: str | None = None


class _Tables(msgspec.Struct, kw_only=True):
    info: Any = None
    images: list[_Entry] = []
    categories: list[_Entry] = []


class _Wrapped(_Tables):
    annotations: list[_Result]


@dataclass(frozen=True)
class Parsed:
    boxes: NDArray[np.float64]  # corners, once `parse` has added x and y to the width and height
    scores: NDArray[np.float64]
    # Of tuples: an id, and then the text, or None, under each further key.
    images: Column
    classes: Column
    tables: _Tables = field(default_factory=_Tables)


def parse(path: Path) -> Parsed:
    columns = large_json.read(path, _IMAGE_KEYS, _CLASS_KEYS)
    parsed = Parsed(*columns) if columns else _parse_objects(path)
    with np.errstate(all="ignore"):
        for axis in (0, 1):  # NumPy is slow on rows of two
            parsed.boxes[:, axis + 2] += parsed.boxes[:, axis]
    listing = path.with_name(_IMAGE_LIST)
    if path.name.startswith("detections") and listing.is_file() and not parsed.tables.images:
        tables = read_json(listing, _Tables, "a list of images")
        if isinstance(tables.info, dict) and "run" in tables.info:
            return replace(parsed, tables=tables)
    return parsed


def _parse_objects(path: Path) -> Parsed:
    content = read_json(path, list[_Result] | _Wrapped, _MEANT_AS)
    results = content.annotations if isinstance(content, _Wrapped) else content

    def column(keys: tuple[str, ...]) -> Column:
        rows = list(map(attrgetter(*keys), results))
        try:
            return Column.of(rows).map(large_json.id_and_texts)
        except TypeError:  # some key holds a list or an object
            return Column.of(map(large_json.id_and_texts, rows))

    numbers = chain.from_iterable(result.bbox for result in results)
    return Parsed(
        np.fromiter(numbers, np.float64, 4 * len(results)).reshape(-1, 4),
        np.array([result.score for result in results], np.float64),
        column(_IMAGE_KEYS),
        column(_CLASS_KEYS),
        _Tables() if results is content else msgspec.structs.replace(content, annotations=[]),
    )


def interpret(path: Path, parsed: Parsed, truth: Annotations) -> Written:
    """Find the name, if there is any, behind each id."""
    classes, ids = known_classes(truth)
    loose = {t for row in parsed.images.distinct for t in row[1 + _CERTAIN_IMAGE_KEYS :] if t}
    image_names = {t for t, known in zip(loose, is_an_image_of(truth, loose), strict=True) if known}
    tables = parsed.tables
    written = Written(
        parsed.boxes,
        parsed.scores,
        _references(parsed.images, _CERTAIN_IMAGE_KEYS, image_names, tables.images, "file_name"),
        _references(parsed.classes, _CERTAIN_CLASS_KEYS, set(classes), tables.categories, "name"),
        lambda row: (path, f"detection {row}"),
    )
    for column, key in ((written.images, _IMAGE_KEYS[0]), (written.classes, _CLASS_KEYS[0])):
        if (None, None) in column.distinct:
            row = int(np.argmax(column.codes == column.distinct.index((None, None))))
            raise BadFile(path, f"is not {_MEANT_AS}: detection {row} has no `{key}`.")
    numbered = (n is None and isinstance(id_key(i), int) for i, n in written.classes.distinct)
    if not FORMATS[truth.format].lists_classes and any(numbered):
        note = f"The truth has no category ids, so they were read as {describe_ids(classes, ids)}."
        return replace(written, notes=(note,))
    return written


def _references(
    column: Column, certain: int, known: set[str], table: list[_Entry], key: str
) -> Column:
    listed = {id_key(e.id): str(name) for e in table if (name := getattr(e, key)) not in (None, "")}

    def reference(row: tuple) -> Reference:
        id_, *texts = row
        for place, text in enumerate(texts if any(texts) else ()):
            if text and (place < certain or text in known):
                return Reference(id_, text)
        return Reference(id_, listed.get(id_key(id_)) if listed and id_ is not None else None)

    return column.map(reference)


def write_coco_results(
    path: str | os.PathLike[str], detections: Detections, truth: Annotations, named: bool = True
) -> None:
    """At full precision.

    Args:
        named: Add ``file_name`` and ``category_name``, so that the file still fits the data when
            its ids change. An evaluation server needs neither.
    """
    images: list[dict[str, Any]] = [{"image_id": id_} for id_ in truth.image_ids]
    classes: list[dict[str, Any]] = [{"category_id": id_} for id_ in truth.category_ids]
    if named:
        for image, name in zip(images, truth.image_names, strict=False):
            # A name that is not valid Unicode cannot stand in JSON, and an id in words is a name.
            if name and name.isprintable() and not isinstance(image["image_id"], str):
                image["file_name"] = name
        for category, name in zip(classes, truth.classes, strict=True):
            category["category_name"] = name
    boxes = detections.boxes.astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    columns = (detections.image_indices, detections.labels, boxes, detections.scores)
    with atomic_writer(Path(path)) as stream:
        stream.write(b"[")
        for start in range(0, len(boxes), _ROWS_AT_ONCE):
            rows = zip(*(c[start : start + _ROWS_AT_ONCE].tolist() for c in columns), strict=True)
            results = [
                {**images[image], **classes[label], "bbox": box, "score": score}
                for image, label, box, score in rows
            ]
            stream.write(b"," * (start > 0) + msgspec.json.encode(results)[1:-1])
        stream.write(b"]\n")
