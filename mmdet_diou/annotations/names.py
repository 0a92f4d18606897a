"""Which image or class is meant. Where a name and a number both say, the name decides.

Ids change from one export of a data set to the next, and names seldom do. Every reader, metric and
combined data set that has to match its images or classes to the truth's comes here.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.folders import fold, without_image_suffix
from mmdet_diou.annotations.forms import Annotations
from mmdet_diou.annotations.reading import clean_name
from mmdet_diou.errors import suggest

# Ids pass through spreadsheets, pandas and JavaScript, and come back as 7, 7.0 or "7".
Id = int | float | str

UNKNOWN = -1
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_DIGITS = re.compile("[0-9]{1,99}")


class Reference(NamedTuple):
    """What a file calls an image or a class: an id, a name, or both."""

    id: Id | None
    name: str | None = None


class Unmatched(Exception):
    """The reference at ``position`` fits nothing in the truth. Its reader knows where it stands."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(cause)
        self.position = position


def as_written(value: Id) -> int | str:
    if isinstance(value, float):
        return int(value) if value.is_integer() else str(value)
    return value


def id_key(value: Id) -> int | str:
    """One value for all spellings of an id."""
    if isinstance(value, str):
        value = clean_name(value)
        return int(value) if _INTEGER.fullmatch(value) else value
    return as_written(value)


def id_order(key: int | str) -> tuple[bool, int | str]:
    return isinstance(key, str), key


def look_up(values: Sequence[Id], positions: dict[int | str, int]) -> NDArray[np.int64]:
    """The position of each id, or ``UNKNOWN``."""
    found = {value: positions.get(id_key(value), UNKNOWN) for value in set(values)}
    return np.fromiter(map(found.__getitem__, values), np.int64, len(values))


def match_classes(
    references: Sequence[Reference], classes: Sequence[str], ids: Sequence[int | str]
) -> NDArray[np.int64]:
    """Each reference's place among ``classes``, which have the ``ids``; or ``UNKNOWN``."""
    by_name = {name: label for label, name in enumerate(classes)}
    by_id = {id_key(id_): label for label, id_ in enumerate(ids)}

    def match(id_: Id | None, name: str | None) -> int:
        numbered = UNKNOWN if id_ is None else by_id.get(id_key(id_), UNKNOWN)
        if name is None:
            # A number is an id, even where a class has a number for its name.
            key = "" if id_ is None else id_key(id_)
            return by_name.get(key, numbered) if isinstance(key, str) else numbered
        name = clean_name(name)
        if name in by_name:
            return by_name[name]
        # A class that has no name is called by its id, and two that share one by both.
        stand_ins = (str(ids[numbered]), f"{name} ({ids[numbered]})") if numbered >= 0 else ()
        return numbered if stand_ins and classes[numbered] in stand_ins else UNKNOWN

    return np.array([match(*reference) for reference in references], np.int64)


def describe_ids(classes: Sequence[str], ids: Sequence[int | str]) -> str:
    numbered = [f"{id_} {name}" for id_, name in zip(ids, classes, strict=True) if id_ != name]
    return ", ".join(numbered[:20]) + ", …" * (len(numbered) > 20)


def image_readings(
    references: Sequence[Reference], truth: Annotations, names_first: bool = False
) -> list[NDArray[np.int64]]:
    """The ways in which all ``references`` are images of ``truth``, the usual one first.

    A reference with a name has one reading. A bare number has up to three: an id, a file's name,
    or the number in that name (101 for ``0101.jpg``). One of them must fit every such reference,
    since a mix could put boxes on the wrong images. The usual one is the id or, with
    ``names_first``, the name.

    Raises:
        Unmatched: If there is no reading.
    """
    index = _ImageIndex(truth)
    by_name = [ref.name is not None and index.has_names for ref in references]
    found = [(UNKNOWN,) * 3] * len(references)
    named: dict[int, str] = {}
    for position, (id_, name) in enumerate(references):
        if name is not None and by_name[position]:
            image = index.by_name(name, id_)
            found[position] = (image,) * 3
            if image >= 0 and fold(other := named.setdefault(image, name)) != fold(name):
                raise Unmatched(position, f"{name!r} and {other!r} would be one image. Keep one.")
        elif (given := name if id_ is None else id_) is not None:
            found[position] = index.by_bare_id(given)
    readings = np.array(found, np.int64).reshape(-1, 3).T
    if names_first:
        readings = np.roll(readings, -1, axis=0)
    known = (readings >= 0).sum(axis=1)
    if (known == len(references)).any():
        distinct = {row.tobytes(): row for row in readings[known == len(references)]}
        return list(distinct.values())

    position = int(np.argmin(readings[np.argmax(known)]))
    id_, name = references[position]
    has = (truth.image_names if by_name[position] else ()) or truth.image_ids
    raise Unmatched(
        position,
        f"unknown image {name if by_name[position] or id_ is None else id_!r} "
        f"({len(references) - known.max()} of {len(references)} images are unknown or ambiguous). "
        f"The split {truth.split!r} has {', '.join(map(repr, has[:3]))}, …; is another --split "
        "meant?",
    )


def is_an_image_of(truth: Annotations, names: Collection[str]) -> list[bool]:
    index = _ImageIndex(truth) if names else None
    return [index is not None and index.by_name(name) >= 0 for name in names]


def unknown_class(reference: Reference, classes: Sequence[str], ids: Sequence[int | str]) -> str:
    key = reference.name or ("" if reference.id is None else id_key(reference.id))
    if isinstance(key, int):
        return f"unknown class, category_id {key}. Known: {describe_ids(classes, ids)}."
    return f"unknown class {key!r}. {suggest(key, classes)} To leave it out, use --classes."


def _steps(name: str) -> list[str]:
    """A path's parts from the file upwards, as any system would take them."""
    return fold(name.strip().strip('"')).split("/")[::-1]


def _as_number(stem: str) -> int | None:
    """Converters to COCO turn 000012 into 12, and 2008_000012 into 2008000012."""
    digits = stem.replace("_", "")
    return int(digits) if _DIGITS.fullmatch(digits) else None


class _ImageIndex:
    def __init__(self, truth: Annotations) -> None:
        self._by_id = {id_key(id_): image for image, id_ in enumerate(truth.image_ids)}
        self._by_stem: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self._by_number: dict[int | None, set[int]] = defaultdict(set)
        # An id in words, such as VOC's, is one more name of its image.
        worded = (id_ if isinstance(id_, str) else None for id_ in truth.image_ids)
        for column in (truth.image_names, truth.image_paths, worded):
            for image, name in enumerate(column):
                if name:
                    stem = without_image_suffix(_steps(text := str(name))[0])
                    self._by_stem[stem].append((image, text))
                    self._by_number[_as_number(stem)].add(image)
        self._by_number.pop(None, None)
        self.has_names = any(truth.image_names) or any(truth.image_paths)

    def by_name(self, name: str, id_: Id | None = None) -> int:
        """The image whose path ends most like ``name``. Between equals, only ``id_`` decides."""
        steps = _steps(name)
        candidates = self._by_stem.get(without_image_suffix(steps[0]), ())
        images = {image for image, _ in candidates}
        if len(images) > 1:
            fits = [(_likeness(name, own), image) for image, own in candidates]
            best = max(fits)[0]
            images = {image for fit, image in fits if fit == best}
        if len(images) > 1 and id_ is not None:
            images &= {self._by_id.get(id_key(id_), UNKNOWN)}
        return images.pop() if len(images) == 1 else UNKNOWN

    def by_bare_id(self, id_: Id) -> tuple[int, int, int]:
        key = id_key(id_)
        is_number = isinstance(key, int)
        number = key if isinstance(key, int) else _as_number(without_image_suffix(key))
        numbered = self._by_number.get(number, ())
        return (
            self._by_id.get(key, UNKNOWN),
            UNKNOWN if is_number and not numbered else self.by_name(str(key)),
            next(iter(numbered)) if len(numbered) == 1 else UNKNOWN,
        )


def _likeness(name: str, other: str) -> tuple[int, bool, bool]:
    """How many folders two paths of one stem share, then whether their suffix and case agree."""
    steps, other_steps = _steps(name), _steps(other)
    alike = [a == b for a, b in zip(steps[1:], other_steps[1:], strict=False)]
    stem, other_stem = (without_image_suffix(re.split(r"[/\\]", n)[-1]) for n in (name, other))
    return [*alike, False].index(False), steps[0] == other_steps[0], stem == other_stem
