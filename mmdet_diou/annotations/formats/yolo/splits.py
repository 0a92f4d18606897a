"""The label files of a YOLO data set, and its splits."""

import os
from collections import defaultdict
from dataclasses import replace

from mmdet_diou.annotations import per_image, places
from mmdet_diou.annotations.folders import Files, Tree, is_inside
from mmdet_diou.annotations.formats.yolo.class_lists import is_class_list
from mmdet_diou.annotations.formats.yolo.description import Description
from mmdet_diou.annotations.formats.yolo.rows import first_row_length
from mmdet_diou.annotations.forms import Problem
from mmdet_diou.annotations.layout import not_used
from mmdet_diou.annotations.lists import Index
from mmdet_diou.annotations.pairing import Item, stem_key
from mmdet_diou.annotations.per_image import Division
from mmdet_diou.annotations.reading import read_lines

_FILES_TRIED = 50
_PREDICTION = 6  # fields in a row


def locate_sources(
    tree: Tree, description: Description
) -> tuple[dict[str, list[str]], list[Problem]]:
    """The folders and lists of each split, and a line for each that is absent."""
    sources: dict[str, list[str]] = defaultdict(list)
    absent = []
    for name, written in description.splits.items():
        for source in written:
            if path := description.locate(tree, source):
                sources[name].append(path)
            else:
                message = f"{name} is {source[:200]!r}, which does not exist."
                absent.append(Problem(description.file, message, fatal=False))
    return dict(sources), absent


def folders_of(tree: Tree, description: Description | None, source: str) -> list[str]:
    """Those in which a split's folder or list has its images and their labels."""
    folders = [source]
    if not os.path.isdir(source):
        tree.watch([source])
        written = {
            line.strip().replace("\\", "/").rpartition("/")[0] for line in read_lines(source)
        }
        # A line starts from its list, or from where the description's paths do.
        bases = [Description(source), description or Description(os.path.join(tree.root, ""))]
        found = (bases[0].locate(tree, text) or bases[1].locate(tree, text) for text in written)
        folders = sorted(filter(None, found))
    twins = []
    for folder in folders:
        parts = folder.split(os.sep)
        if lasts := [n for n, part in enumerate(parts) if part.lower() == "images"][-1:]:
            inner = "/".join(["labels", *parts[lasts[0] + 1 :]])
            twins.append(tree.locate(os.sep.join(parts[: lasts[0]]) or os.sep, inner))
    return [*folders, *filter(None, twins)]


def label_files(
    tree: Tree, texts: Files, images: Files, is_described: bool
) -> tuple[Files, list[Problem]]:
    """The text files that are labels: those named after an image, and others that hold rows."""
    stems = {stem_key(name) for names in images.values() for name in names}
    found, predictions = {}, []
    is_certain = is_described

    def row_lengths(folder: str, names: list[str]) -> list[int]:
        paths = [os.path.join(folder, name) for name in names[:_FILES_TRIED]]
        tree.watch(paths)
        return list(map(first_row_length, paths))

    def is_label(length: int) -> bool:
        return length >= 5 and length != _PREDICTION

    for folder, names in texts.items():
        parts = tree.parts(folder)
        named = [name for name in names if stem_key(name[:-4]) in stems]
        others = [n for n in sorted(set(names).difference(named)) if not is_class_list(n)]
        holds_rows = list(map(is_label, row_lengths(folder, others)))
        holds_rows += [any(holds_rows)] * (len(others) - len(holds_rows))
        own = sorted(named + [name for name, rows in zip(others, holds_rows, strict=True) if rows])
        lengths = set(row_lengths(folder, own)) - {0}
        is_certain |= any(map(is_label, lengths))
        is_certain |= bool(named) and ("labels" in parts or any(map(is_class_list, names)))
        if own:
            found[folder] = own
        if lengths == {_PREDICTION} and not places.role_of(parts):
            predictions.append(folder)
    if not is_certain:
        return {}, []
    unused = [
        not_used([os.path.join(folder, name) for name in found.pop(folder)], "it holds predictions")
        for folder in (predictions if len(predictions) < len(found) else [])
    ]
    return found, unused


def share_labels(items: list[Item], spare: list[Item]) -> tuple[list[Item], list[Item]]:
    """``a.txt`` labels both ``a.jpg`` and ``a.png``."""
    owners = {item.image.rpartition(".")[0]: item for item in items if item.image}
    twins = {image: owners.get(image.source.rpartition(".")[0]) for image in spare}
    shared = [replace(owner, image=image.image) for image, owner in twins.items() if owner]
    return items + shared, [image for image, owner in twins.items() if not owner]


def divide(
    tree: Tree, items: list[Item], spare: list[Item], sources: dict[str, list[str]], is_given: bool
) -> Division:
    """An image with no label file has no object, if it lies among those that have one.

    ``is_given`` says that the user named the file of the ``sources``, and means no other split.
    """

    def image_home(folder: str) -> tuple[str, ...] | None:
        parts = tree.parts(folder)
        return None if (index := places.home(parts)) is None else parts[: index + 1]

    folders = {os.path.dirname(item.image) for item in items if item.image}
    homes = set(map(image_home, folders))
    for folder in {image.folder for image in spare}:
        if (home := image_home(folder)) and (home in homes or places.role_of(tree.parts(folder))):
            folders.add(folder)
    paired = [item for item in items if item.image]
    members = paired + [image for image in spare if image.folder in folders]
    members.sort(key=lambda item: item.image or "")
    others = [item for item in items if not item.image]
    others += [image for image in spare if image.folder not in folders]
    if not sources:
        return per_image.divide(tree, members, others)

    division = Division()
    everything = sorted(members + others, key=lambda item: item.image or "")
    is_folder = {path: os.path.isdir(path) for paths in sources.values() for path in paths}
    index = Index(tree, [] if all(is_folder.values()) else everything)
    for name, paths in sources.items():
        entries = division.splits[name] = []
        for path in paths:
            if is_folder[path]:
                entries += [item for item in everything if is_inside(item.image or "", path)]
            else:
                entries += index.read(path)
    if is_given:
        return division
    # A split that the description leaves out is still named by its folder.
    taken = {entry for entries in division.splits.values() for entry in entries}
    for item in members:
        if item not in taken and item.split and places.split_role(item.split) not in sources:
            division.splits.setdefault(item.split, []).append(item)
    per_image.add_the_rest(division, members)
    return division
