"""Reading detections: COCO results JSON, or the VOC devkit's text file for each class."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations import folders
from mmdet_diou.annotations.coco_json import Id, corners_of, id_key, is_finite, look_up
from mmdet_diou.annotations.folders import base_name, without_image_suffix
from mmdet_diou.annotations.forms import VOC_ORIGIN, Annotations, Detections
from mmdet_diou.annotations.layout import convention_hint
from mmdet_diou.annotations.reading import BadFile, clean_name, parse_number, read_json, read_lines
from mmdet_diou.errors import UserError, suggest

_LINE = "image score xmin ymin xmax ymax"
# comp4_det_test_, det_test_, comp4_<salt>_det_val_ and so on, before the class.
_DEVKIT_PREFIX = re.compile(r"(?:.*?_)??det_[^_]+_(.+)")


class _Result(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float
    category_name: Id | None = None


class _Wrapped(msgspec.Struct):
    annotations: list[_Result]


def read_detections(path: str | os.PathLike[str], truth: Annotations) -> Detections:
    """A COCO results file, or a folder of the devkit's files, or one of those, for ``truth``."""
    path = Path(os.path.expanduser(path))
    known = replace(
        truth,
        classes=(*truth.classes, *(name for name, _ in truth.unlisted)),
        category_ids=(*truth.category_ids, *(id_ for _, id_ in truth.unlisted)),
    )
    found = _read_any(path, known)
    keep = found.labels < len(truth.classes)
    notes = [*found.notes, *_doubts(found, truth)]
    if keep.all():
        return replace(found, notes=tuple(notes))
    names = ", ".join(repr(known.classes[label]) for label in np.unique(found.labels[~keep]))
    notes.append(f"Detections of classes outside this evaluation are left out: {names}.")
    boxes, scores = found.boxes[keep], found.scores[keep]
    return Detections(boxes, scores, found.image_indices[keep], found.labels[keep], tuple(notes))


def _doubts(found: Detections, truth: Annotations) -> list[str]:
    """Signs of a slip that is legal, and that would only show as a low score."""
    doubts = []
    sides = found.boxes[:, 2:] - found.boxes[:, :2]
    if reversed_ := np.count_nonzero((sides < 0).any(axis=1)):
        doubts.append(
            f"Detections with a negative width or height, which match nothing: {reversed_}."
        )
    if hint := convention_hint(found.boxes, truth.image_sizes[found.image_indices]):
        doubts.append(f"The detections {hint}")
    covered = np.count_nonzero(np.bincount(found.image_indices))
    if 0 < 2 * covered < len(truth.image_ids):
        doubts.append(
            f"Only {covered} of the {len(truth.image_ids)} images of {truth.split!r} have a "
            "detection; objects in the rest count as missed. Is another --split meant?"
        )
    return doubts


def _read_any(path: Path, truth: Annotations) -> Detections:
    if not os.path.exists(path):
        raise UserError(f"{path} does not exist. Give a COCO results JSON or a folder of VOC's.")
    if not os.path.isdir(path):
        is_text = path.suffix.lower() == ".txt"
        return _read_devkit([path], truth) if is_text else _read_coco(path, truth)
    files = folders.files_with_suffix(path, ".txt")
    if not files and (others := folders.children(path)):
        raise UserError(
            f"{path} holds no detection file such as comp4_det_test_CLASS.txt. "
            f"Give the folder that does, or a JSON file itself. It holds {others[0].name}."
        )
    return _read_devkit(files, truth)


def image_stems(truth: Annotations) -> Sequence[int | str]:
    """What the devkit's files call the images: their names without a suffix, where those differ."""
    if truth.format == "voc":
        return truth.image_ids
    bare = [without_image_suffix(base_name(name)) for name in truth.image_names]
    for names in (bare, truth.image_names):
        if all(names) and len(set(map(id_key, names))) == len(truth.image_ids):
            return names
    return truth.image_ids


def _as_number(name: int | str) -> int | str:
    """Converters to COCO turn 000012 into 12, and 2008_000012 into 2008000012."""
    digits = str(name).replace("_", "")
    return int(digits) if re.fullmatch("[0-9]{1,99}", digits) else name


def _image_indices(
    names: Sequence[Id], truth: Annotations, by_id: bool, where: Callable[[int], tuple[Path, str]]
) -> NDArray[np.int64]:
    """One way of naming must fit every detection: a mix could put boxes on the wrong images."""
    stems = image_stems(truth)
    namings = [truth.image_ids, stems] if by_id else [stems, truth.image_ids]
    namings.append([base_name(name) for name in truth.image_names])
    if truth.format == "voc":
        namings.append([_as_number(stem) for stem in stems])
    distinct = list(dict.fromkeys(names))
    spellings = [distinct, [_bare(name) for name in distinct]]
    best = np.full(len(distinct), -1)
    for spelling, naming in ((s, n) for s in spellings for n in namings):
        positions = {id_key(_cleaned(name)): index for index, name in enumerate(naming)}
        if len(positions) < len(truth.image_ids):
            continue
        found = look_up([_cleaned(name) for name in spelling], positions)
        if (found >= 0).all():
            indices = dict(zip(distinct, found.tolist(), strict=True))
            return np.fromiter(map(indices.__getitem__, names), np.int64, len(names))
        best = max(best, found, key=lambda candidate: np.count_nonzero(candidate >= 0))
    unknown = distinct[int(np.argmin(best))]
    file, place = where(names.index(unknown))
    examples = ", ".join(map(repr, namings[0][:3]))
    raise BadFile(
        file,
        f"{place}: unknown image {unknown!r} ({(best < 0).sum()} of {len(distinct)} images are "
        f"unknown). The split {truth.split!r} has {examples}, …; is another --split meant?",
    )


def _cleaned(name: Id) -> Id:
    return clean_name(name) if isinstance(name, str) else name


def _bare(name: Id) -> Id:
    return without_image_suffix(base_name(name.strip('"'))) if isinstance(name, str) else name


def _read_coco(path: Path, truth: Annotations) -> Detections:
    content = read_json(path, list[_Result] | _Wrapped, "a COCO results file")
    results: list[_Result] = content.annotations if isinstance(content, _Wrapped) else content
    boxes = corners_of([result.bbox for result in results])
    scores = np.array([result.score for result in results], np.float64)

    def where(row: int) -> tuple[Path, str]:
        return path, f"detection {row}"

    _refuse_non_finite(boxes, scores, where)
    # VOC has no ids of its own, so a name beside the id is the safer guide.
    by_name = truth.format == "voc" and all(item.category_name is not None for item in results)
    categories = [str(item.category_name) if by_name else item.category_id for item in results]
    positions = {id_key(name): label for label, name in enumerate(truth.classes)}
    by_id = {id_key(id_): label for label, id_ in enumerate(truth.category_ids)}
    if not by_name:  # then a number is an id, even where a class has a number for a name
        positions = {key: n for key, n in positions.items() if isinstance(key, str)} | by_id
    labels = look_up(categories, positions)
    numbered = [f"{id_} {truth.classes[n]}" for id_, n in by_id.items() if id_ != truth.classes[n]]
    numbering = ", ".join(numbered[:20]) + ", …" * (len(numbered) > 20)
    if (labels < 0).any():
        row = int(np.argmin(labels))
        key = id_key(categories[row])
        cure = suggest(key, truth.classes) if isinstance(key, str) else f"Known: {numbering}."
        raise BadFile(path, f"detection {row}: unknown class, category_id {key!r}. {cure}")
    indices = _image_indices([result.image_id for result in results], truth, True, where)
    notes = []
    is_numbered = not by_name and any(isinstance(id_key(value), int) for value in set(categories))
    if truth.format == "voc" and is_numbered:
        notes.append(f"VOC has no category ids, so they were read as {numbering}.")
    return Detections(boxes, scores, indices, labels, tuple(notes))


def _refuse_non_finite(
    boxes: NDArray, scores: NDArray, where: Callable[[int], tuple[Path, str]]
) -> None:
    for what, finite in (("coordinate", is_finite(boxes)), ("score", np.isfinite(scores))):
        if not finite.all():
            file, place = where(int(np.argmin(finite)))
            message = f"{place} has a NaN or infinite {what}. Check the detector for divergence."
            raise BadFile(file, message)


def file_safe(class_name: str) -> str:
    """A class as it can stand in a file's name on any system."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*%]', lambda match: f"%{ord(match[0]):02X}", class_name)


def _class_of(path: Path, truth: Annotations) -> str:
    """The class that a file's name ends in. It need not be one of the truth's."""
    stem = clean_name(path.stem)
    spellings = {file_safe(name).replace(" ", "_"): name for name in truth.classes}
    spellings |= {file_safe(name): name for name in truth.classes}
    if stem in spellings:
        return spellings[stem]
    own_prefix = re.fullmatch(f"(?:.*?_)??det_{re.escape(file_safe(truth.split))}_(.+)", stem)
    if match := own_prefix or _DEVKIT_PREFIX.fullmatch(stem):
        return spellings.get(match[1], match[1])
    endings = [spelling for spelling in spellings if stem.endswith(f"_{spelling}")]
    return spellings[max(endings, key=len)] if endings else stem


def _read_table(path: Path) -> tuple[list[str], NDArray[np.float64], list[int]]:
    """The images, the five numbers and the line numbers of one class's detections."""
    names, line_numbers = [], []
    numbers: list[float] = []
    for line_number, line in enumerate(read_lines(path), 1):
        fields = line.rsplit(None, 5)  # from the right: an image's name may hold spaces
        try:
            name, score, x1, y1, x2, y2 = fields
            numbers += (float(score), float(x1), float(y1), float(x2), float(y2))
        except ValueError:
            if not fields or line.lstrip().startswith("#"):
                continue
            values = [parse_number(field) for field in fields[1:]]
            if len(values) != 5 or np.isnan(values).any():
                message = f"line {line_number} is {line[:80]!r}, not {_LINE!r}."
                raise BadFile(path, message) from None
            numbers += values
        names.append(name)
        line_numbers.append(line_number)
    return names, np.array(numbers, np.float64).reshape(-1, 5), line_numbers


def _detection_files(files: list[Path], truth: Annotations) -> dict[str, Path]:
    """The file for each class, from a folder that may hold other splits' files, or a README."""
    named = [path for path in files if _DEVKIT_PREFIX.fullmatch(path.stem)]
    of_split = [path for path in named if f"det_{file_safe(truth.split)}_" in path.stem]
    others = set(named) - set(of_split) if of_split else set()
    by_class: dict[str, Path] = {}
    for path in files:
        name = _class_of(path, truth)
        is_stray = path not in named if named else re.match("readme|licen[cs]e", name, re.I)
        if path in others or (is_stray and name not in truth.classes):
            continue
        if by_class.setdefault(name, path) != path:
            other = by_class[name].name
            raise BadFile(path, f"and {other} both hold {name!r}. Keep one run in a folder.")
    return by_class


def _read_devkit(files: list[Path], truth: Annotations) -> Detections:
    by_class = _detection_files(files, truth)
    names: list[str] = []
    line_numbers: list[int] = []
    tables, labels, notes = [np.zeros((0, 5))], [np.zeros(0, np.int64)], []
    for class_name, path in by_class.items():
        own_names, table, own_lines = _read_table(path)
        if class_name in truth.classes:
            names += own_names
            line_numbers += own_lines
            tables.append(table)
            labels.append(np.full(len(table), truth.classes.index(class_name)))
        elif own_names:
            cure = suggest(class_name, truth.classes)
            raise BadFile(path, f"holds the unknown class {class_name!r}. {cure}")
    table, all_labels = np.concatenate(tables), np.concatenate(labels)

    def where(row: int) -> tuple[Path, str]:
        return by_class[truth.classes[all_labels[row]]], f"line {line_numbers[row]}"

    boxes, scores = table[:, 1:] - VOC_ORIGIN, table[:, 0].copy()
    _refuse_non_finite(boxes, scores, where)
    scored = truth.classes[: len(truth.classes) - len(truth.unlisted)]
    if absent := [name for name in scored if name not in by_class]:
        notes.append(f"No file, so no detections, for {', '.join(map(repr, absent))}.")
    indices = _image_indices(names, truth, False, where)
    return Detections(boxes, scores, indices, all_labels, tuple(notes))
