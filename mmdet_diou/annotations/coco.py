"""COCO folders: which JSON files are the splits, and where their images lie."""

import os
import re
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from mmdet_diou.annotations import folders
from mmdet_diou.annotations.coco_json import read_class_names, read_coco_file
from mmdet_diou.annotations.folders import FileFinder, base_name, split_role
from mmdet_diou.annotations.forms import Annotations
from mmdet_diou.annotations.layout import WHOLE, Layout, SplitReader
from mmdet_diou.annotations.reading import BadFile

# COCO's downloads put these beside the boxes.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
_WITHHELD = "image_info_"
_JSON_FOLDERS = ("annotations", "annotation", "labels", "jsons", "json")
_NAMES_TRIED = 100  # in each folder where the images may lie
_FILLER = re.compile(
    r"(?<![a-z0-9])(instances?|image_info|annotations?|coco|labels|result)(?![a-z])", re.I
)


def _split_name(path: Path) -> str:
    """``val2017`` for instances_val2017.json, and ``valid`` for valid/_annotations.coco.json."""
    name = _FILLER.sub("", path.stem).strip("._- ")
    return path.parent.name if not name and split_role(path.parent.name) else name


def _image_folders(path: Path, split: str) -> list[Path]:
    """Where images may lie: this split's own folders, those that splits share, or else any."""
    home = path.parent
    bases = [home, home.parent] if home.name.lower() in _JSON_FOLDERS else [home]

    def with_image_folders(places: list[Path]) -> list[Path]:
        names = [name.lower() for name in (*folders.IMAGE_FOLDERS, "data")]
        return [
            folder
            for place in places
            for folder in (*(p for p in _subfolders(place) if p.name.lower() in names), place)
        ]

    shared = with_image_folders(bases)
    inner = [folder for place in shared for folder in _subfolders(place)]
    role = split_role(split)
    own = [folder for folder in inner if folder.name.casefold() == split.casefold()]
    own += [folder for folder in inner if role and split_role(folder.name) == role]
    return list(dict.fromkeys([*with_image_folders(own), *shared, *([] if own else inner)]))


def _subfolders(folder: Path) -> list[Path]:
    try:
        return folders.subfolders(folder)
    except BadFile:
        return []


def _find_images(path: Path, split: str, given: Path | None, names: list[str]) -> list[Path | None]:
    """All from one folder, so that a lost image is not taken from a split with the same names."""
    finder = FileFinder()
    spellings = [names]
    # A path from the labeller's machine still ends in the file's name.
    leaves = [base_name(name) for name in names]
    if leaves != names and len(set(leaves)) == len(set(names)):
        spellings.append(leaves)
    choices = list(product([given] if given else _image_folders(path, split), spellings))

    def share_found(choice: tuple[Path, list[str]]) -> float:
        sample = choice[1][:: 1 + len(names) // _NAMES_TRIED]
        return sum(finder.find(choice[0], name) is not None for name in sample) / (len(sample) or 1)

    likely = next((choice for choice in choices if share_found(choice) >= 0.5), None)
    place, spelling = likely or max(choices, key=share_found)
    return [finder.find(place, name) for name in spelling]


def _read_split(path: Path, split: str, images: Path | None) -> Annotations:
    try:
        return read_coco_file(path, partial(_find_images, path, split, images))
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
        return []  # reported when that split is read


def _may_be_annotations(path: Path) -> bool:
    """False for detections, which are a list, and for the small settings files of other tools."""
    try:
        with path.open("rb") as stream:
            start = stream.read(1 << 16)
    except OSError:
        return True
    if start.lstrip().startswith(b"[") or b'"shapes"' in start:  # the latter is labelme's
        return False
    is_whole = len(start) < 1 << 16 and start.rstrip().endswith(b"}")
    return not is_whole or b'"images"' in start or b'"annotations"' in start


def _json_files(folder: Path) -> list[Path]:
    for place in filter(None, (folders.subfolder(folder, *_JSON_FOLDERS), folder)):
        paths = [p for p in folders.files_with_suffix(place, ".json") if os.path.isfile(p)]
        if paths := [path for path in paths if _may_be_annotations(path)]:
            return [path for path in paths if not path.name.startswith(_OTHER_TASKS)] or paths
    return []


def _layout(files: list[tuple[str, Path]], images: Path | None) -> Layout:
    uses = Counter(name for name, _ in files)
    readers = {
        name if uses[name] == 1 else f"{name}-{path.stem}": SplitReader(
            partial(_read_split, path, name, images),
            partial(_class_files, path),
            withheld=path.name.startswith(_WITHHELD),
        )
        for name, path in files
    }
    return Layout("coco", readers)


def open_coco_file(path: Path, images: Path | None) -> Layout:
    return _layout([(_split_name(path) or path.stem, path)], images)


def find_coco(root: Path, images: Path | None) -> Layout | None:
    files = [(_split_name(path) or WHOLE, path) for path in _json_files(root)]
    if not any(split_role(name) for name, _ in files):
        inner = [folder for folder in folders.subfolders(root) if split_role(folder.name)]
        files = [(folder.name, path) for folder in inner for path in _json_files(folder)] or files
    return _layout(files, images) if files else None
