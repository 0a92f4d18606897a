"""Users' files as bytes, lines or JSON, within limits, and with errors that name the file."""

import json
import os
import re
import stat
import unicodedata
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.forms import Problem
from mmdet_diou.annotations.memory import remembered_for_each
from mmdet_diou.errors import UserError

Value = TypeVar("Value")

MAX_JSON_BYTES = 4 << 30
MAX_TEXT_BYTES = 1 << 30
MAX_XML_BYTES = 64 << 20
# Far beyond any image, and small enough that no product of coordinates overflows.
MAX_COORDINATE = 1e15

# Tools in many locales write 12,5. With three digits after it, the comma may mark thousands.
_DECIMAL_COMMA = re.compile(r"-?(0,|\d+,(?!\d{3}$))\d+")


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


def read_text(path: Path | str, limit: int = MAX_TEXT_BYTES) -> str:
    """UTF-8, or the UTF-16 that PowerShell, Excel and Notepad write."""
    data = read_bytes(path, limit)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise BadFile(path, "is not UTF-8 text. Save it as UTF-8.") from None


def read_lines(path: Path | str) -> list[str]:
    return read_text(path).splitlines()


def read_start(path: str, size: int = 4096) -> str:
    """Enough of a file to tell its kind; nothing if it cannot be read."""
    if not os.path.isfile(path):  # reading a pipe would never end
        return ""
    try:
        with open(path, "rb", buffering=0) as stream:
            data = stream.read(size)
    except OSError:
        return ""
    return data.decode(json.detect_encoding(data), "replace")


def read_each(
    what: str,
    paths: Sequence[Path | str],
    read: Callable[[str], Value],
    apply: Callable[..., Any] = map,
) -> list[Value | Problem]:
    """What ``read`` makes of each file, or its problem. Values are remembered under ``what``."""
    problems = {}

    def attempt(path: str) -> Value | None:
        try:
            return read(path)
        except BadFile as error:
            problems[path] = error.problem
            return None

    values = remembered_for_each(what, paths, lambda names: apply(attempt, names))
    pairs = zip(paths, values, strict=True)
    return [problems[os.fspath(path)] if value is None else value for path, value in pairs]


def read_json(path: Path | str, shape: Any, meant_as: str) -> Any:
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


def corners_of(boxes: Sequence[tuple[float, float, float, float]]) -> NDArray[np.float64]:
    """COCO's x, y, width, height as corners."""
    corners = np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4)
    with np.errstate(all="ignore"):
        corners[:, 2:] += corners[:, :2]
    return corners


def is_finite(boxes: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray((np.abs(boxes) <= MAX_COORDINATE).all(axis=1))
