"""COCO: a JSON file for each split."""

import os
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from mmdet_diou.annotations import places
from mmdet_diou.annotations.folders import Tree
from mmdet_diou.annotations.formats.coco.file import read_class_names, read_coco_file
from mmdet_diou.annotations.formats.coco.images import find_images
from mmdet_diou.annotations.formats.coco.merging import merge
from mmdet_diou.annotations.formats.record import Format
from mmdet_diou.annotations.forms import Annotations, Problem
from mmdet_diou.annotations.layout import WHOLE, Layout, SplitReader, not_used
from mmdet_diou.annotations.places import LABEL_FOLDERS, split_role
from mmdet_diou.annotations.reading import BadFile, read_start

# COCO's downloads put these beside the boxes.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
_WITHHELD = "image_info_"
_FILLER = re.compile(
    r"(?<![a-z0-9])(instances?|image_info|annotations?|coco|labels|result)(?![a-z])", re.I
)
_PREDICTED = re.compile(r"(?<![a-z])(pred(iction)?s?|detections)(?![a-z])", re.IGNORECASE)
_START_BYTES = 1 << 16
_COCO_KEY = re.compile(r'"(images|annotations)"\s*:\s*\[')
_LABELME_KEY = re.compile(r'"shapes"\s*:\s*\[|"image(Path|Data)"\s*:')
_LABELME = "is labelme's JSON, which is not read. Convert the set with labelme's labelme2coco.py."


def _own_name(path: str) -> str:
    """``val2017`` for instances_val2017.json, and nothing for _annotations.coco.json."""
    return _FILLER.sub("", Path(path).stem).strip("._- ")


def _json_files(tree: Tree) -> tuple[list[str], list[str]]:
    """COCO's files and labelme's. Detections, which are a list, and settings are passed over."""
    coco, labelme = [], []
    for path in tree.paths(".json"):
        tree.watch([path])
        start = read_start(path, _START_BYTES).strip()
        if start.startswith("["):
            continue
        is_whole = start.endswith("}") and os.path.getsize(path) <= _START_BYTES
        # A broken file counts by its name, so that its error is shown and no other stands in.
        parts = tree.parts(path)
        is_named = not _own_name(path) or places.is_plain_split(_own_name(path))
        is_near = len(parts) == 1 or parts[-2].lower() in LABEL_FOLDERS
        if _COCO_KEY.search(start):
            coco.append(path)
        elif _LABELME_KEY.search(start):
            labelme.append(path)
        elif not is_whole and (is_named or (is_near and '"categories"' in start)):
            coco.append(path)
    # Of two files for the same images, the one in annotations/ is meant.
    coco.sort(key=lambda path: len(places.place(tree.parts(path)[:-1])))
    return coco, labelme


def _group(tree: Tree, paths: list[str]) -> tuple[dict[str, list[str]], list[Problem]]:
    """The files of each split. A folder such as ``train`` outranks a file's own name."""
    boxes = [path for path in paths if not os.path.basename(path).startswith(_OTHER_TASKS)] or paths
    predicted = [path for path in boxes if _PREDICTED.search(os.path.basename(path))]
    unused = []
    if 0 < len(predicted) < len(boxes):
        unused.append(not_used(predicted, "it is named as detections are"))
        boxes = [path for path in boxes if path not in predicted]
    folder_names = {}
    for path in boxes:
        parts = tree.parts(path)[:-1]
        if (index := places.nearest_split(parts)) is not None:
            folder_names[path] = parts[index]
    # One folder around all files is no split of them, if they name several themselves.
    own_roles = {split_role(_own_name(path)) for path in folder_names} - {None}
    if len(set(folder_names.values())) == 1 and len(own_roles) > 1:
        folder_names = {}
    names = {path: folder_names.get(path) or _own_name(path) or WHOLE for path in boxes}

    def depth(path: str) -> int:
        return len(places.place(tree.parts(path)[:-1]))

    # A file that names no split, and lies deeper than others, is an old export or a by-product.
    top = min(map(depth, boxes))
    top_names = {name for path, name in names.items() if depth(path) == top}
    siblings = defaultdict(list)
    for path, name in names.items():
        if split_role(name) or name in top_names:
            siblings[name, os.path.dirname(path)].append(path)
        else:
            unused.append(not_used([path], "neither it nor its folder names a split"))
    splits = defaultdict(list)
    for (name, _), own in siblings.items():
        for path in own:
            splits[name if len(own) == 1 else f"{name}-{Path(path).stem}"].append(path)
    for own in splits.values():
        own.sort(key=lambda path: (depth(path), places.rank(tree.parts(path), LABEL_FOLDERS)))
    return dict(splits), unused


def _read_split(tree: Tree, paths: list[str], split: str, is_alone: bool) -> Annotations:
    tree.watch(paths)
    finders = (partial(find_images, tree, path, split, not is_alone) for path in paths)
    return merge([read_coco_file(*pair) for pair in zip(paths, finders, strict=True)])


def _class_files(tree: Tree, path: str) -> list[tuple[str, str]]:
    tree.watch([path])
    try:
        return [(name, path) for name in read_class_names(path)]
    except BadFile:
        return []  # reported when that split is read


def _find(tree: Tree, file: str | None) -> Layout | None:
    paths, labelme = ([file], []) if file else _json_files(tree)
    if file and _LABELME_KEY.search(start := read_start(file)) and not _COCO_KEY.search(start):
        raise BadFile(file, _LABELME)
    if not paths:
        if labelme:
            raise BadFile(labelme[0], _LABELME)
        return None
    if file:
        folder = os.path.basename(tree.root)
        name = _own_name(file) or (folder if split_role(folder) else Path(file).stem)
        splits, unused = {name: paths}, list[Problem]()
    else:
        splits, unused = _group(tree, paths)
    if labelme:
        unused.append(not_used(labelme, "it is labelme's JSON, which is not read"))
    readers = {
        name: SplitReader(
            partial(_read_split, tree, own, name, file is not None),
            partial(_class_files, tree, own[0]) if len(own) == 1 else None,
            withheld=os.path.basename(own[0]).startswith(_WITHHELD),
        )
        for name, own in splits.items()
    }

    def count_images() -> int:
        read = (reader.read() for reader in readers.values() if not reader.withheld)
        return len(
            {p or n for s in read for p, n in zip(s.image_paths, s.image_names, strict=True)}
        )

    return Layout("coco", readers, paths, count_images, unused)


COCO = Format(
    name="coco",
    protocol="coco",
    ignored="crowd",
    has_ids=True,
    lists_classes=True,
    find=_find,
    file_suffixes=(".json",),
    write_box=lambda box, size: [*box[:2], *(box[2:] - box[:2])],
)
