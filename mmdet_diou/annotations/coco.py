"""COCO folders: which JSON files are the splits, and where their images lie."""

import os
import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from mmdet_diou.annotations import folders
from mmdet_diou.annotations.coco_json import read_class_names, read_coco_file
from mmdet_diou.annotations.folders import FileFinder, base_name, split_role
from mmdet_diou.annotations.forms import Annotations
from mmdet_diou.annotations.layout import WHOLE, Layout, SplitReader
from mmdet_diou.annotations.reading import BadFile

# COCO's downloads put these beside the boxes.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_FILLER = re.compile(r"(?<![a-z0-9])(instances?|annotations?|coco|labels|result)(?![a-z])", re.I)
_IMAGE_FOLDERS = ("images", "JPEGImages", "data", "imgs", "img")


def _own_name(path: Path) -> str:
    """``val2017`` for ``instances_val2017.json``, and nothing for ``_annotations.coco.json``."""
    return _FILLER.sub("", path.stem).strip("._- ")


def _image_folders(path: Path, split: str) -> list[Path]:
    """Where images may lie, the folders of this split before those that splits share."""
    home = path.parent
    if home.name.lower().startswith("annotation") or not _inner_image_folders(home):
        bases = [home, Path(os.path.abspath(home)).parent]
    else:
        bases = [home]
    shared = [folder for base in bases for folder in (*_inner_image_folders(base), base)]
    role = split_role(split)
    own = []
    for folder in shared:
        inner = _subfolders_if_listable(folder)
        own += [p for p in inner if p.name.casefold() == split.casefold()]
        own += [p for p in inner if role and split_role(p.name) == role]
    own = [folder for base in own for folder in (base, *_inner_image_folders(base))]
    near = [*_inner_image_folders(home), home] if split_role(home.name) else []
    return list(dict.fromkeys([*near, *own, *shared]))


def _subfolders_if_listable(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return sorted(folder / entry.name for entry in entries if entry.is_dir())
    except OSError:
        return []


def _inner_image_folders(folder: Path) -> list[Path]:
    found = {path.name.lower(): path for path in _subfolders_if_listable(folder)}
    return [found[name.lower()] for name in _IMAGE_FOLDERS if name.lower() in found]


def _find_images(path: Path, split: str, names: list[str]) -> list[Path | None]:
    """All from one folder, so that a lost image is not taken from a split with the same names."""
    finder = FileFinder()
    best: list[Path | None] = [None] * len(names)
    spellings = [names]
    # A path from the labeller's machine still ends in the file's name.
    leaves = [base_name(name) for name in names]
    if leaves != names and len(set(leaves)) == len(set(names)):
        spellings.append(leaves)
    places = _image_folders(path, split)
    for spelling in spellings:
        for place in places:
            found = [finder.find(place, name) for name in spelling]
            if 2 * found.count(None) <= len(found):
                return found
            if found.count(None) < best.count(None):
                best = found
    return best


def _read_split(path: Path, split: str) -> Annotations:
    try:
        return read_coco_file(path, partial(_find_images, path, split))
    except BadFile as error:
        none = np.zeros(0, np.int64)
        return Annotations(
            format="coco",
            classes=(),
            category_ids=(),
            image_ids=(),
            image_paths=(),
            image_sizes=none.reshape(0, 2),
            boxes=np.zeros((0, 4)),
            image_indices=none,
            labels=none,
            ignored=np.zeros(0, np.bool_),
            areas=np.zeros(0),
            problems=(error.problem,),
        )


def _class_files(path: Path) -> list[tuple[str, str]]:
    try:
        return [(name, str(path)) for name in read_class_names(path)]
    except BadFile:
        return []


def _may_be_annotations(path: Path) -> bool:
    """False for detections, which are a list, and for the small settings files of other tools."""
    try:
        with path.open("rb") as stream:
            start = stream.read(1 << 16)
    except OSError:
        return True
    if start.lstrip().startswith(b"["):
        return False
    is_whole = len(start) < 1 << 16 and start.rstrip().endswith(b"}")
    return not is_whole or b'"images"' in start or b'"annotations"' in start


def _json_files(folder: Path) -> list[Path]:
    inner = folders.subfolder(folder, "annotations")
    for place in filter(None, (inner, folder)):
        paths = [p for p in folders.files_with_suffix(place, ".json") if os.path.isfile(p)]
        paths = [path for path in paths if _may_be_annotations(path)]
        if paths:
            return [path for path in paths if not path.name.startswith(_OTHER_TASKS)] or paths
    return []


def _layout(files: list[tuple[str, Path]]) -> Layout:
    uses = Counter(name for name, _ in files)
    readers = {
        name if uses[name] == 1 else f"{name}-{path.stem}": SplitReader(
            partial(_read_split, path, name), partial(_class_files, path)
        )
        for name, path in files
    }
    return Layout("coco", readers)


def _split_name(path: Path) -> str:
    name, folder = _own_name(path), Path(os.path.abspath(path)).parent.name
    return folder if not name and split_role(folder) else name or WHOLE


def open_coco_file(path: Path) -> Layout:
    return _layout([(_split_name(path), path)])


def find_coco(root: Path) -> Layout | None:
    files = [(_split_name(path), path) for path in _json_files(root)]
    if not any(split_role(name) for name, _ in files):
        inner = [folder for folder in folders.subfolders(root) if split_role(folder.name)]
        files = [(folder.name, path) for folder in inner for path in _json_files(folder)] or files
    return _layout(files) if files else None
