"""One YOLO label file: a row for each object, in fractions of its image."""

import re

from mmdet_diou.annotations.reading import BadFile, parse_number, read_start, read_text

MAX_LABEL_BYTES = 64 << 20
MAX_CLASS = 999_999
# A line number, a class, and x1, y1, x2, y2.
NUMBERS_PER_OBJECT = 6

_ROW = "class cx cy w h"
# A box may reach past the border, but not by half the image.
_LEAST, _MOST = -0.5, 1.5


def _fields(line: str) -> list[str]:
    """Parted by spaces, or as a spreadsheet saves them."""
    fields = line.split()
    if fields and (len(fields) == 1 or fields[0][-1] in ",;"):
        separator = ";" if ";" in line else ","
        return [field.strip() for field in line.strip().rstrip(separator).split(separator)]
    return fields


def first_row_length(path: str) -> int:
    """How many numbers a file's first row has; 0 if it has other things, or there is none."""
    lines = (line for line in read_start(path).splitlines() if not line.startswith("#"))
    fields = next(filter(None, map(_fields, lines)), [])
    return len(fields) if all(re.fullmatch(r"[-+.,\deE]+", field) for field in fields) else 0


def read_rows(path: str, has_keypoints: bool) -> list[float]:
    """``NUMBERS_PER_OBJECT`` numbers for each object."""
    numbers: list[float] = []
    for number, line in enumerate(read_text(path, MAX_LABEL_BYTES).splitlines(), 1):
        fields = _fields(line)
        if not any(fields) or fields[0].startswith("#"):
            continue
        try:
            numbers += (number, *_parse(fields[:5] if has_keypoints else fields))
        except ValueError as error:
            raise BadFile(path, f"line {number} is {line.strip()[:80]!r}, {error}") from None
    return numbers


def _parse(fields: list[str]) -> tuple[float, float, float, float, float]:
    label, *values = map(parse_number, fields)
    if len(fields) < 5:
        raise ValueError(f"which has {len(fields)} fields. A row is {_ROW!r}.")
    if not (0 <= label <= MAX_CLASS and label.is_integer()):
        raise ValueError(f"but a row is {_ROW!r}, and a class a whole number from 0.")
    if len(fields) == 6:
        raise ValueError("which has six fields, as a prediction does. Labels have no confidence.")
    keypoints = " If these are keypoints, give kpt_shape in the YAML." * (len(fields) > 6)
    for field, value in zip(fields[1:], values, strict=True):
        if value != value:
            raise ValueError(f"but {field[:20]!r} is no number.")
        if not _LEAST <= value <= _MOST:
            cure = "Give fractions of the image's width and height, not pixels."
            raise ValueError(f"but {field[:20]} is far outside 0 to 1. {cure}{keypoints}")
    if len(values) % 2:
        raise ValueError(f"but a polygon has an x and a y for each point.{keypoints}")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return label, min(xs), min(ys), max(xs), max(ys)
    x, y, width, height = values
    if width < 0 or height < 0:
        raise ValueError("but a width or height is never negative.")
    return label, x - width / 2, y - height / 2, x + width / 2, y + height / 2
