"""Users' files as bytes, lines, JSON or XML, within limits, and with errors that name the file."""

import json
import os
import re
import stat
import unicodedata
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from lxml import etree
from numpy.typing import NDArray

from mmdet_diou.annotations.forms import Problem
from mmdet_diou.errors import UserError

MAX_JSON_BYTES = 4 << 30
MAX_TEXT_BYTES = 1 << 30
MAX_XML_BYTES = 64 << 20
# Far beyond any image, and small enough that no product of coordinates overflows.
MAX_COORDINATE = 1e15

# Tools in many locales write 12,5. With three digits after it, the comma may mark thousands.
_DECIMAL_COMMA = re.compile(r"-?(0,|\d+,(?!\d{3}$))\d+")
_XML_PARSER = etree.XMLParser(
    resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
)


class BadFile(UserError):
    """A file that cannot be read. ``inspect`` lists its problem, and other commands stop."""

    def __init__(self, file: Path | str, message: str) -> None:
        super().__init__(file, message)
        self.problem = Problem(str(file), message)

    def __str__(self) -> str:
        return str(self.problem)


def clean_name(name: str) -> str:
    """A class or file name without its padding, and with accents composed (macOS splits them)."""
    return unicodedata.normalize("NFC", name.strip())


def parse_number(text: str) -> float:
    """NaN where the text is no number, or could be either of two."""
    try:
        return float(text)
    except ValueError:
        is_decimal = _DECIMAL_COMMA.fullmatch(text.strip())
        return float(text.strip().replace(",", ".") if is_decimal else "nan")


def read_bytes(path: Path | str, limit: int) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise BadFile(path, "is not an ordinary file.")
        if status.st_size > limit:
            raise BadFile(path, f"is larger than the limit of {limit >> 20:,} MiB. Split it.")
        with open(path, "rb", buffering=0) as stream:
            return stream.read()
    except OSError as error:
        raise BadFile(path, f"cannot be read: {error.strerror}.") from None


def read_lines(path: Path) -> list[str]:
    try:
        return read_bytes(path, MAX_TEXT_BYTES).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise BadFile(path, "is not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: Path, shape: Any, meant_as: str) -> Any:
    """The file's value as the type ``shape``. Fields that ``shape`` lacks take no memory."""
    data = read_bytes(path, MAX_JSON_BYTES)
    try:
        try:
            return msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # Python writes NaN, which strict JSON lacks, and only its own parser reads that back.
            return msgspec.convert(json.loads(data), shape, strict=False)
    except msgspec.ValidationError as error:
        raise BadFile(path, f"is not {meant_as}: {error}.") from None
    except UnicodeError:
        raise BadFile(path, "is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise BadFile(path, f"is malformed JSON: {error}.") from None
    except RecursionError:
        raise BadFile(path, "is nested too deeply to be annotations or detections.") from None


def read_xml(path: str) -> etree._Element:
    try:
        # XML forbids the blank line before the declaration that templates and editors leave.
        root = etree.fromstring(read_bytes(path, MAX_XML_BYTES).lstrip(), _XML_PARSER)
    except etree.XMLSyntaxError as error:
        raise BadFile(path, f"is malformed XML: {error.msg}.") from None
    if next(root.iter(etree.Entity), None) is not None:
        raise BadFile(path, "uses XML entities, which are never expanded. Write their text out.")
    return root


def corners_of(boxes: Sequence[tuple[float, float, float, float]]) -> NDArray[np.float64]:
    """COCO's x, y, width, height as corners."""
    corners = np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4)
    with np.errstate(all="ignore"):
        corners[:, 2:] += corners[:, :2]
    return corners


def is_finite(boxes: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray((np.abs(boxes) <= MAX_COORDINATE).all(axis=1))
