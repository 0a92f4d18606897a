"""From a path to its annotations: which format they are in, found once in a process."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from mmdet_diou.annotations.folders import Tree
from mmdet_diou.annotations.formats import FORMATS
from mmdet_diou.annotations.layout import Layout, not_used
from mmdet_diou.annotations.places import IMAGE_FOLDERS, LABEL_FOLDERS, split_role
from mmdet_diou.annotations.reading import BadFile
from mmdet_diou.errors import UserError

_EXPECTED = (
    "Expected Annotations/*.xml, XML files beside the images, annotations/*.json, "
    "train/_annotations.coco.json, or images/ with labels/*.txt."
)
_SETS_KEPT = 8
_opened: dict[tuple[str, str | None], tuple[Tree, list[Layout]]] = {}


def find_layouts(path: str, images: str | None) -> tuple[Tree, list[Layout]]:
    """The annotations at ``path`` in each format that it has, the one that is meant first.

    They are the same objects as at the last call, with all that they have read, unless a file or
    folder that they were read from has changed.
    """
    known = _opened.pop((path, images), None)
    if known is None or not known[0].is_unchanged():
        known = _search(path, images)
    _opened[path, images] = known
    if len(_opened) > _SETS_KEPT:
        del _opened[next(iter(_opened))]
    return known


def _search(path: str, images: str | None) -> tuple[Tree, list[Layout]]:
    if images and not os.path.isdir(images):
        raise UserError(f"{images} is not a folder. Name the one that holds the images.")
    if not os.path.exists(path):
        raise UserError(f"{path} does not exist. Give a VOC, COCO or YOLO folder, or a COCO JSON.")
    file, suffix = None if os.path.isdir(path) else path, Path(path).suffix.lower()
    if file and suffix == ".xml":
        raise UserError(f"{path} is a single XML file. Give the VOC folder that holds it.")
    tree = Tree(_root_of(file) if file else path, images)
    tree.watch([path])
    records = [record for record in FORMATS.values() if not file or suffix in record.file_suffixes]
    layouts, errors = [], []
    for record in records or [FORMATS["coco"]]:
        try:
            if layout := record.find(tree, file):
                layouts.append(reading_once(layout))
        except BadFile as error:
            errors.append(error)
    if not layouts:
        if errors := errors or list(tree.unlistable.values()):
            raise errors[-1]
        if file:
            raise UserError(f"{path} leads to no annotations. {_EXPECTED}")
        raise UserError(f"{path} holds no VOC, COCO or YOLO annotations. {_EXPECTED}")

    meant, *others = _by_preference(layouts)
    reason = f"the {meant.format.upper()} annotations here are read in its place"
    unused = [not_used(other.files, reason) for other in others]
    unused += [e.problem._replace(fatal=False) for e in (*errors, *tree.unlistable.values())]
    return tree, [replace(meant, unused=[*meant.unused, *unused]), *others]


def _root_of(file: str) -> str:
    """The folder of a file's data set: a list may lie a level or two below it."""
    parents = list(Path(file).parents[:3])
    if file.lower().endswith(".txt"):
        for parent in parents:
            if parent.name.lower() == "imagesets":
                return str(parent.parent)
        for parent in parents:
            listing = Tree(str(parent)).listing(str(parent))
            folders = {name.lower() for name in listing.folders}
            has_xml = any(name.lower().endswith(".xml") for name in listing.files)
            if has_xml or folders.intersection((*LABEL_FOLDERS, *IMAGE_FOLDERS)):
                return str(parent)
    return str(parents[0])


def reading_once(layout: Layout) -> Layout:
    splits = {
        name: reader._replace(
            read=cache(reader.read), class_files=reader.class_files and cache(reader.class_files)
        )
        for name, reader in layout.splits.items()
    }
    return replace(layout, splits=splits)


def _by_preference(layouts: list[Layout]) -> list[Layout]:
    """A folder may hold its labels in several formats. The one that names splits is meant,
    unless it is a few stray files."""
    if len(layouts) == 1:
        return layouts
    counts = {layout.format: layout.count_images() for layout in layouts}

    def doubt(layout: Layout) -> tuple[bool, bool]:
        is_stray = 2 * counts[layout.format] < max(counts.values())
        return is_stray, not any(map(split_role, layout.splits))

    return sorted(layouts, key=doubt)
