"""YOLO: a text file for each image, whose boxes are fractions of it."""

import os
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations import per_image
from mmdet_diou.annotations.folders import Tree, is_inside
from mmdet_diou.annotations.formats.record import Format
from mmdet_diou.annotations.formats.yolo import splits
from mmdet_diou.annotations.formats.yolo.class_lists import ClassList, class_lists
from mmdet_diou.annotations.formats.yolo.description import (
    SUFFIXES,
    find_description,
    read_description,
)
from mmdet_diou.annotations.formats.yolo.rows import NUMBERS_PER_OBJECT, read_rows
from mmdet_diou.annotations.forms import Annotations, Problem, box_areas
from mmdet_diou.annotations.layout import Layout, SplitReader
from mmdet_diou.annotations.pairing import Item, image_folders, pair
from mmdet_diou.annotations.per_image import Entries
from mmdet_diou.annotations.places import role_of
from mmdet_diou.annotations.reading import BadFile, read_each


class _Reader:
    """``lists`` is empty where no file names the classes: each then goes by its number."""

    def __init__(
        self, tree: Tree, files: list[str], lists: dict[str, ClassList], has_keypoints: bool
    ) -> None:
        self._tree, self._files, self._lists = tree, files, lists
        self._has_keypoints = has_keypoints

    def _rows(self, paths: list[str]) -> list[list[float] | Problem]:
        self._tree.watch(paths)
        read = partial(read_rows, has_keypoints=self._has_keypoints)
        return read_each(f"yolo {self._has_keypoints}", paths, read)

    @cached_property
    def _seen(self) -> ClassList:
        sound = (rows for rows in self._rows(self._files) if not isinstance(rows, Problem))
        numbers = {int(number) for rows in sound for number in rows[1::NUMBERS_PER_OBJECT]}
        return ClassList(self._tree.root, {number: str(number) for number in sorted(numbers)})

    @cached_property
    def _classes(self) -> dict[str, tuple[int, str]]:
        """Each class with its number and its file. The training split's list sets the order."""
        by_role = sorted(self._lists, key=lambda f: role_of(self._tree.parts(f)) != "train")
        lists = {self._lists[f].file: self._lists[f].names for f in by_role} or dict([self._seen])
        classes: dict[str, tuple[int, str]] = {}
        for position, (file, names) in enumerate(lists.items()):
            for number, name in names.items():
                if name not in classes:
                    free = max(n for n, _ in classes.values()) + 1 if position else number
                    classes[name] = free, file
        return classes

    def class_files(self) -> list[tuple[str, str]]:
        return [(name, file) for name, (_, file) in self._classes.items()]

    def classes_in(self, path: str) -> list[str]:
        (rows,), own = self._rows([path]), self._lists.get(os.path.dirname(path))
        if own is None or isinstance(rows, Problem):
            return []
        return [own.names.get(int(number), "") for number in rows[1::NUMBERS_PER_OBJECT]]

    def _names_in(self, item: Item, rows: list[float]) -> list[str] | Problem:
        file, names = self._lists.get(item.folder) or self._seen if rows else ("", {})
        numbers = rows[1::NUMBERS_PER_OBJECT]
        for line, number in zip(rows[::NUMBERS_PER_OBJECT], numbers, strict=True):
            if number not in names:
                known = f"{file} has {len(names)} classes, from {min(names, default=0)} on"
                cure = "Add its name there, or correct the row."
                message = f"line {line:.0f} has the class {number:.0f}, but {known}. {cure}"
                return Problem(item.source, message)
        return [names[int(number)] for number in numbers]

    def read(self, entries: Entries) -> Annotations:
        from mmdet_diou.annotations.images import open_images

        listed, problems = per_image.separate(entries)
        message = "its image is missing, and only that knows the boxes' scale. Add it."
        problems += [Problem(item.source, message) for item in listed if not item.image]
        paths = {item: item.image for item in listed if item.image}
        self._tree.watch(paths.values())
        parsed = iter(self._rows([item.labels for item in paths if item.labels]))
        items, images, tables, names = [], [], [], []
        for item, image in zip(paths, open_images(list(map(Path, paths.values()))), strict=True):
            rows = next(parsed) if item.labels else []
            own = rows if isinstance(rows, Problem) else self._names_in(item, rows)
            if isinstance(rows, Problem) or isinstance(own, Problem) or isinstance(image, Problem):
                problems += [found for found in (own, image) if isinstance(found, Problem)]
            else:
                items.append(item)
                images.append(image)
                tables.append(rows)
                names += own
        table = np.fromiter(chain.from_iterable(tables), np.float64).reshape(-1, NUMBERS_PER_OBJECT)
        counts = np.array([len(rows) // NUMBERS_PER_OBJECT for rows in tables], np.int64)
        image_indices = np.repeat(np.arange(len(items)), counts)
        sizes = np.array([(image.width, image.height) for image in images], np.int64).reshape(-1, 2)
        boxes = table[:, 2:] * np.tile(sizes, 2)[image_indices]
        labels = {name: label for label, name in enumerate(self._classes)}
        stems = [image.path.stem for image in images]
        are_distinct = len(set(stems)) == len(stems)
        return Annotations(
            format="yolo",
            classes=tuple(labels),
            category_ids=tuple(number for number, _ in self._classes.values()),
            image_ids=tuple(stems if are_distinct else per_image.distinct_ids(self._tree, items)),
            image_paths=tuple(image.path for image in images),
            image_sizes=sizes,
            boxes=boxes,
            image_indices=image_indices,
            labels=np.array([labels[name] for name in names], np.int64),
            ignored=np.zeros(len(boxes), np.bool_),
            areas=box_areas(boxes),
            image_names=tuple(image.path.name for image in images),
            sources=tuple(item.source for item in items),
            problems=tuple(problems),
        )


def _find(tree: Tree, file: str | None) -> Layout | None:
    """``file`` is a description, or one list of images."""
    is_list = file is not None and not file.lower().endswith(SUFFIXES)
    description = read_description(tree, file) if file and not is_list else find_description(tree)
    if file and is_list:
        sources, unused = {Path(file).stem: [file]}, list[Problem]()
    else:
        sources, unused = splits.locate_sources(tree, description) if description else ({}, [])
    # A YAML that is given by itself may lie among anything, so only what it names is searched.
    is_whole = is_list or not (file and sources)
    tops = [tree.root] if is_whole else []
    for source in chain.from_iterable(sources.values()):
        named = splits.folders_of(tree, description, source)
        tops += [folder for folder in named if not (is_whole and is_inside(folder, tree.root))]
    texts = tree.files(".txt", *tops) if tops else {}
    images = image_folders(tree, *tops) if texts else {}
    files, predictions = splits.label_files(tree, texts, images, description is not None)
    if not files:
        return None
    items, spare, strays = pair(tree, files, images)
    items, spare = splits.share_labels(items, spare)
    paths = [item.source for item in items]
    if not (count := sum(bool(item.image) for item in items)):
        cause = "is a YOLO label file, whose boxes are fractions of an image, but none was found."
        raise BadFile(paths[0], f"{cause} Give the folder that holds both images/ and labels/.")

    is_named = description and (description.names or description.names_file)
    lists, differing = class_lists(tree, description, list(files), is_whole or not is_named)
    reader = _Reader(tree, paths, lists, bool(description and description.has_keypoints))
    per_image.name_items(tree, items + spare, reader.classes_in)
    division = splits.divide(tree, items, spare, sources, is_given=file is not None)
    if not is_list:
        lonely = (item for item in items if not item.image)
        unused += per_image.unused_by_folder(lonely, "no image has its name")
        unused += [*division.unused, *predictions, *strays, *differing]
    # Ultralytics needs a val, so sets that have none name their training images again.
    trained = set(division.splits.get("train", ()))
    repeats = [n for n, own in division.splits.items() if n != "train" and set(own) == trained]
    for name in repeats if trained else ():
        message = f"{name} has the very images of train, so it is not used."
        unused.append(Problem(description.file if description else tree.root, message, fatal=False))
    readers = {
        name: SplitReader(partial(reader.read, own), reader.class_files, is_extra=name in repeats)
        for name, own in division.splits.items()
    }
    return Layout("yolo", readers, paths, lambda: count, unused)


def _write_box(box: NDArray[np.float64], size: NDArray[np.int64]) -> Sequence[float]:
    return [*(box[:2] + box[2:]) / 2 / size, *(box[2:] - box[:2]) / size]


YOLO = Format(
    name="yolo",
    protocol="coco",
    ignored="ignored",
    has_ids=False,
    lists_classes=True,
    find=_find,
    file_suffixes=(*SUFFIXES, ".txt"),
    write_box=_write_box,
)
