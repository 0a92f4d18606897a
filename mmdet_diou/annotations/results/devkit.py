"""The VOC devkit's results: a text file for each class, with a line for each detection."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.folders import base_name, without_image_suffix
from mmdet_diou.annotations.formats import FORMATS
from mmdet_diou.annotations.forms import VOC_ORIGIN, Annotations, Detections
from mmdet_diou.annotations.names import Reference, id_key
from mmdet_diou.annotations.reading import BadFile, clean_name, parse_number, read_lines
from mmdet_diou.annotations.results.written import Column, Written, known_classes
from mmdet_diou.files import write_text

_LINE = "image score xmin ymin xmax ymax"
# comp4_det_test_, det_test_, comp4_<salt>_det_val_ and so on, before the class.
_DEVKIT_PREFIX = re.compile(r"(?:.*?_)??det_[^_]+_(.+)")


def read(files: list[Path], truth: Annotations) -> Written:
    by_class = _detection_files(files, truth)
    tables = {name: table for name, path in by_class.items() if (table := _read_table(path))[0]}
    numbers = np.concatenate([np.zeros((0, 5)), *(own for _, own, _ in tables.values())])
    line_numbers = [number for _, _, own in tables.values() for number in own]
    counts = [len(images) for images, _, _ in tables.values()]
    classes = Column(list(tables), np.repeat(np.arange(len(tables)), counts))

    def where(row: int) -> tuple[Path, str]:
        return by_class[classes.distinct[classes.codes[row]]], f"line {line_numbers[row]}"

    absent = ", ".join(repr(name) for name in truth.classes if name not in by_class)
    return Written(
        boxes=numbers[:, 1:] - VOC_ORIGIN,
        scores=numbers[:, 0].copy(),
        images=Column.of(name for images, _, _ in tables.values() for name in images).map(
            Reference
        ),
        classes=classes.map(lambda name: Reference(None, name)),
        where=where,
        notes=(f"No file, so no detections, for {absent}.",) if absent else (),
        names_first=True,
    )


def file_safe(class_name: str) -> str:
    """A class as it can stand in a file's name on any system."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*%]', lambda match: f"%{ord(match[0]):02X}", class_name)


def names_a_class(path: Path, truth: Annotations) -> bool:
    known = _class_of(path, truth) in known_classes(truth)[0]
    return known or bool(_DEVKIT_PREFIX.fullmatch(path.stem))


def _class_of(path: Path, truth: Annotations) -> str:
    """The class that a file's name ends in. It need not be one of the truth's."""
    stem, (classes, _) = clean_name(path.stem), known_classes(truth)
    spellings = {file_safe(name).replace(" ", "_"): name for name in classes}
    spellings |= {file_safe(name): name for name in classes}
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
    of_split = [path for path in named if f"det_{_split_word(truth)}_" in path.stem]
    others = set(named) - set(of_split) if of_split else set()
    by_class: dict[str, Path] = {}
    for path in files:
        name = _class_of(path, truth)
        is_stray = path not in named if named else re.match("readme|licen[cs]e", name, re.I)
        if path in others or (is_stray and name not in known_classes(truth)[0]):
            continue
        if by_class.setdefault(name, path) != path:
            other = by_class[name].name
            raise BadFile(path, f"and {other} both hold {name!r}. Keep one run in a folder.")
    return by_class


def _split_word(truth: Annotations) -> str:
    """The split as it stands in a file's name. The server takes ``test``, not ``VOC2012-test``."""
    # The class is what follows the split, so an underscore in the split would blur where it starts.
    return file_safe(re.sub(r"^VOC\d{4}-", "", truth.split)).replace("_", "-")


def _image_words(truth: Annotations) -> Sequence[int | str]:
    """What the files call the images: their names without a suffix, where those differ."""
    if not FORMATS[truth.format].has_ids:
        return truth.image_ids
    bare = [without_image_suffix(base_name(name)) for name in truth.image_names]
    for names in (bare, truth.image_names):
        if all(names) and len(set(map(id_key, names))) == len(truth.image_ids):
            return names
    return truth.image_ids


def result_files(truth: Annotations) -> list[str]:
    """What :func:`write_voc_results` calls the file of each class."""
    return [f"comp4_det_{_split_word(truth)}_{file_safe(name)}.txt" for name in truth.classes]


def write_voc_results(
    folder: str | os.PathLike[str], detections: Detections, truth: Annotations
) -> None:
    """``comp4_det_SPLIT_CLASS.txt`` for every class, even one with no detection."""
    words = _image_words(truth)
    table = np.column_stack([detections.scores, detections.boxes.astype(np.float64) + VOC_ORIGIN])
    for label, file in enumerate(result_files(truth)):
        rows = detections.labels == label
        pairs = zip(detections.image_indices[rows].tolist(), table[rows].tolist(), strict=True)
        lines = (f"{words[image]} {' '.join(map(repr, numbers))}\n" for image, numbers in pairs)
        write_text(Path(folder) / file, "".join(lines))
