"""What describes a YOLO data set: Ultralytics' YAML or Darknet's .data. It is only ever data."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from mmdet_diou.annotations import places
from mmdet_diou.annotations.folders import Tree, base_name, is_inside
from mmdet_diou.annotations.formats.yolo.rows import MAX_CLASS
from mmdet_diou.annotations.reading import BadFile, clean_name, read_start, read_text

SUFFIXES = (".yaml", ".yml", ".data")
MAX_DESCRIPTION_BYTES = 4 << 20

_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_NAMES_KEY = re.compile(r"""(^|[{,])\s*["']?names["']?\s*[:=]""", re.MULTILINE)
_COUNT_KEY = re.compile(r"^(nc\s*:|classes\s*=)", re.MULTILINE)
_SPLIT_KEY = re.compile(rf"^({'|'.join(_SPLIT_KEYS)})\s*[:=]", re.MULTILINE)
_USUAL_NAME = re.compile(r"data(set)?\.ya?ml", re.IGNORECASE)
_NOTHING = ("", "~", "null", "Null", "NULL", "None")


@dataclass
class Description:
    file: str
    names: dict[int, str] = field(default_factory=dict)
    names_file: str = ""  # where Darknet keeps the names
    count: int = 0  # of the classes
    has_keypoints: bool = False
    base: str = ""  # the YAML's ``path``
    splits: dict[str, list[str]] = field(default_factory=dict)  # folders and lists, as written

    def locate(self, tree: Tree, written: str) -> str | None:
        """A path of this file's, which may be one level off, or another machine's."""
        home = os.path.dirname(self.file)
        written = written.replace("\\", "/")
        joined = os.path.join(self.base.replace("\\", "/"), written)
        parts = [
            part for part in os.path.normpath(joined).split("/") if part not in ("", ".", "..")
        ]
        endings = ["/".join(parts[n:]) for n in range(len(parts))]
        # So an absent ../test/images is not taken for images/.
        role = places.role_of(written.split("/")[-2:])
        endings = [e for e in endings if not role or places.role_of(e.split("/")[-2:]) == role]
        is_absolute = re.match(r"/|\w:", written)
        # This copy of the data comes before the one that the file was written for.
        near = [joined, os.path.normpath(re.sub(r"^(\.\./)+", "", written))] * (not is_absolute)
        near = [p for p in near if is_inside(os.path.normpath(os.path.join(home, p)), home)]
        places_tried = (*near, os.path.expanduser(joined), written, *endings)
        return next(filter(None, (tree.locate(home, path) for path in places_tried)), None)


def find_description(tree: Tree) -> Description | None:
    """The one nearest to the root; of several there, the one called ``data``."""
    paths = tree.paths(SUFFIXES)
    tree.watch(paths)
    found = list(filter(_is_description, paths))
    found = [path for path in found if path.count(os.sep) == found[0].count(os.sep)]
    found = [p for p in found if _USUAL_NAME.fullmatch(base_name(p))] or found
    found = [path for path in found if not path.endswith(".data")] or found
    read = [read_description(tree, path) for path in found]
    for other in read[1:]:
        is_beside = os.path.dirname(other.file) == os.path.dirname(found[0])
        if not is_beside or (other.names, other.splits) != (read[0].names, read[0].splits):
            cure = "Give the one that is meant in place of the folder."
            raise BadFile(found[0], f"and {other.file} each describe a data set. {cure}")
    return read[0] if read else None


def _is_description(path: str) -> bool:
    """A model's YAML has ``nc`` too, and a training's has ``val``."""
    text = read_start(path, MAX_DESCRIPTION_BYTES).replace("\r", "\n")
    is_usual = bool(_USUAL_NAME.fullmatch(base_name(path)))
    if _NAMES_KEY.search(text) or (is_usual and not text.strip()):
        return True
    return bool(_SPLIT_KEY.search(text) and (is_usual or _COUNT_KEY.search(text)))


def read_description(tree: Tree, path: str) -> Description:
    tree.watch([path])
    text = read_text(path, MAX_DESCRIPTION_BYTES)
    written = _darknet_keys(text) if path.lower().endswith(".data") else _yaml_keys(path, text)
    keys: dict[str, Any] = {key: value for key, value in written.items() if value not in _NOTHING}
    description = Description(path, has_keypoints="kpt_shape" in keys)
    if isinstance(keys.get("names"), str):
        description.names_file = keys["names"]
    else:
        description.names = _names(path, keys.get("names", []))
    if "nc" in keys:
        description.count = _whole_number(path, "nc", keys["nc"])
    if description.names and description.count not in (0, len(description.names)):
        count = len(description.names)
        raise BadFile(path, f"has nc: {description.count}, but {count} names. Correct either.")
    (description.base,) = _texts(path, "path", [keys.get("path", "")])
    for key in keys:
        if key in _SPLIT_KEYS:
            sources = keys[key] if isinstance(keys[key], list) else [keys[key]]
            description.splits.setdefault(_SPLIT_KEYS[key], _texts(path, key, sources))
    return description


def _darknet_keys(text: str) -> dict[str, str]:
    pairs = (line.partition("#")[0].partition("=") for line in text.splitlines())
    return {key.strip().replace("classes", "nc"): value.strip() for key, _, value in pairs}


def _yaml_keys(path: str, text: str) -> dict[str, Any]:
    import yaml

    try:
        # This loader builds only text, lists and mappings: a class called "no" or "010" stays so.
        keys = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", "")
        line = f" at line {mark.line + 1}" if mark else ""
        raise BadFile(path, f"is malformed YAML{line}: {cause}.") from None
    except (RecursionError, ValueError, OverflowError):
        raise BadFile(path, "is malformed YAML, or is nested too deeply.") from None
    if not isinstance(keys, dict):
        raise BadFile(path, "is no YAML of a data set. Give it the keys train, val and names.")
    return keys


def _texts(path: str, key: str, values: list[Any]) -> list[str]:
    if not all(isinstance(value, str) and "\0" not in value for value in values):
        raise BadFile(path, f"{key} holds something other than plain text. Put each in quotes.")
    return list(map(clean_name, values))


def _whole_number(path: str, what: str, value: Any) -> int:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value) and int(value) <= MAX_CLASS:
        return int(value)
    raise BadFile(path, f"{what} must be a whole number from 0 to {MAX_CLASS:,}.")


def _names(path: str, names: list[Any] | dict[Any, Any]) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    numbers = [_whole_number(path, "each key of names", key) for key in names]
    pairs = sorted(zip(numbers, _texts(path, "names", list(names.values())), strict=True))
    return {number: name or str(number) for number, name in pairs}
