"""One PASCAL VOC annotation file."""

from __future__ import annotations

import math
import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mmdet_diou.annotations.layout import enclose_turned
from mmdet_diou.annotations.reading import (
    MAX_COORDINATE,
    MAX_XML_BYTES,
    BadFile,
    clean_name,
    parse_number,
    read_bytes,
    read_start,
)

if TYPE_CHECKING:
    from lxml import etree

_FIRST_TAG = re.compile(r"<(?:\w+:)?([A-Za-z_][\w.-]*)[\s/>]")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NOT_DIFFICULT = {"", "0", "0.0", "false", "no", "none", "unspecified", "unknown"}
_DIFFICULT = {"1", "1.0", "true", "yes"}


class VocFile(NamedTuple):
    """What a file says, with coordinates as written."""

    filename: str
    size: tuple[int, int]
    names: list[str]
    corners: list[float]  # four for each object
    difficult: list[bool]


def is_voc_file(path: str) -> bool | None:
    """By its first tag. None for a file so broken that it has none."""
    tag = _FIRST_TAG.search(read_start(path))
    return tag and tag[1].lower() == "annotation"


@cache
def _parser() -> etree.XMLParser:
    from lxml import etree

    return etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )


def _read_xml(path: str) -> etree._Element:
    from lxml import etree

    try:
        # XML forbids the blank line before the declaration that templates and editors leave.
        root = etree.fromstring(read_bytes(path, MAX_XML_BYTES).lstrip(), _parser())
    except etree.XMLSyntaxError as error:
        raise BadFile(path, f"is malformed XML: {error.msg}.") from None
    if next(root.iter(etree.Entity), None) is not None:
        raise BadFile(path, "uses XML entities, which are never expanded. Write their text out.")
    return root


def read_voc_file(path: str) -> VocFile:
    root = _read_xml(path)
    if _tag(root) != "annotation":
        raise BadFile(path, f"is not a VOC annotation: it holds <{_tag(root)}>, not <annotation>.")
    if root.find("object") is None:
        _plain_tags(root)
    filename, size = "", (0, 0)
    names: list[str] = []
    corners: list[float] = []
    difficult: list[bool] = []
    for element in root.iter("object", "filename", "size"):
        if element.tag == "object":
            # Only an object's own children count: a <part> has a name and a box as well.
            fields = {child.tag: child for child in element}
            if not fields:
                continue
            if len(fields) < len(element) and len(element.findall("bndbox")) > 1:
                message = "the object has several <bndbox>. Give each an <object> of its own."
                raise BadFile(path, f"line {element.sourceline}: {message}")
            names.append(_name(path, element, fields.get("name")))
            corners += _corners(path, element, fields)
            difficult.append(_is_difficult(path, fields.get("difficult")))
        elif element.getparent() is root:
            if element.tag == "size":
                size = (_side(element.find("width")), _side(element.find("height")))
            else:
                filename = clean_name(element.text or "")
    return VocFile(filename, size, names, corners, difficult)


def _tag(element: etree._Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _plain_tags(root: etree._Element) -> None:
    """Undo the namespace and capitals that serialisers of .NET and Java add."""
    for element in root.iter():
        element.tag = _tag(element).rpartition(":")[2] or "_"


def _name(path: str, owner: etree._Element, element: etree._Element | None) -> str:
    name = "" if element is None else clean_name(element.text or "")
    if not name:
        raise BadFile(path, f"line {owner.sourceline}: the object has no <name>. Give its class.")
    return name


def _corners(path: str, owner: etree._Element, fields: dict[str, etree._Element]) -> list[float]:
    """Of the box; of the upright box around it, if it is turned."""
    if "bndbox" in fields:
        corners = _numbers(path, fields["bndbox"], _CORNERS)
        degrees = _rotation(fields["attributes"]) if "attributes" in fields else 0.0
    elif "robndbox" in fields:  # roLabelImg's
        x, y, w, h, radians = _numbers(path, fields["robndbox"], ("cx", "cy", "w", "h", "angle"))
        corners, degrees = [x - w / 2, y - h / 2, x + w / 2, y + h / 2], math.degrees(radians)
    else:
        raise BadFile(path, f"line {owner.sourceline}: the object has no <bndbox>. Give its box.")
    if degrees and math.isfinite(degrees):
        return enclose_turned(np.array([corners]), np.array([degrees]))[0].tolist()
    return corners


def _rotation(attributes: etree._Element) -> float:
    """CVAT's, in degrees."""
    named = (element for element in attributes if element.findtext("name") == "rotation")
    return next((parse_number(element.findtext("value") or "") for element in named), 0.0)


def _numbers(path: str, box: etree._Element, tags: tuple[str, ...]) -> list[float]:
    texts = {child.tag: child.text for child in box}
    numbers = []
    for tag in tags:
        text = texts.get(tag) or ""
        value = parse_number(text)
        if not abs(value) <= MAX_COORDINATE:
            found = f"is {text.strip()[:40]!r}" if text.strip() else "is missing"
            message = f"line {box.sourceline}: <{tag}> {found}. Give a finite number such as 12.5."
            raise BadFile(path, message)
        numbers.append(value)
    return numbers


def _side(element: etree._Element | None) -> int:
    """0 where the file does not say, so that the image's own size is used."""
    value = 0.0 if element is None else parse_number(element.text or "")
    return round(value) if 0 < value <= MAX_COORDINATE else 0


def _is_difficult(path: str, element: etree._Element | None) -> bool:
    if element is None:
        return False
    text = (element.text or "").strip().lower()
    if text not in _NOT_DIFFICULT and text not in _DIFFICULT:
        raise BadFile(path, f"line {element.sourceline}: <difficult> is {text[:40]!r}. Use 0 or 1.")
    return text in _DIFFICULT
