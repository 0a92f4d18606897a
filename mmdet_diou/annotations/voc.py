"""PASCAL VOC folders: one year, a VOCdevkit, a folder for each split, or loose XML files."""

import os
import re
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmdet_diou.annotations import folders
from mmdet_diou.annotations.folders import base_name, fold, split_role, without_image_suffix
from mmdet_diou.annotations.forms import VOC_ORIGIN, Annotations, Problem, box_areas
from mmdet_diou.annotations.layout import REVERSED_CORNERS, WHOLE, Layout, SplitReader, sort_corners
from mmdet_diou.annotations.reading import BadFile, read_lines
from mmdet_diou.annotations.voc_xml import VocFile, read_voc_file

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip

_XML_FOLDERS = ("Annotations", "annotation", "xmls", "xml", "labels")
_IMAGE_FOLDERS = ("JPEGImages", "images", "PNGImages", "image", "imgs", "img")
_STANDARD_SPLITS = ("train", "val", "trainval", "test")
_NO_OBJECTS = VocFile("", (0, 0), [], [], [])


class _Image(NamedTuple):
    id: str
    source: str
    path: str | None
    content: VocFile


class _Listing(NamedTuple):
    """The images of a split, as far as they could be read."""

    images: list[_Image]
    problems: list[Problem]


class _Folder:
    """XML files and their images. Each file is parsed once, however many splits list it."""

    def __init__(self, root: Path, xml_files: dict[str, str], image_folder: Path) -> None:
        self.root = root
        self.xml_files = xml_files
        self._image_folder = image_folder
        self._parsed: dict[str, _Image | Problem] = {}

    @classmethod
    def find(cls, root: Path) -> "_Folder | None":
        xml_folder = folders.subfolder(root, *_XML_FOLDERS)
        image_folder = folders.subfolder(root, *_IMAGE_FOLDERS)
        for place in (xml_folder, image_folder):
            if place and (found := {name[:-4]: path for name, path in folders.walk(place, ".xml")}):
                return cls(root, found, image_folder or root)
        found = {path.name[:-4]: str(path) for path in folders.files_with_suffix(root, ".xml")}
        return cls(root, found, image_folder or root) if found else None

    @cached_property
    def _ids(self) -> dict[str, str]:
        return {without_image_suffix(fold(image_id)): image_id for image_id in self.xml_files}

    @cached_property
    def _image_files(self) -> dict[str, list[str]]:
        by_stem: dict[str, list[str]] = {}
        for name, path in folders.walk(self._image_folder, folders.IMAGE_SUFFIXES):
            stem = without_image_suffix(fold(name))
            # Where the image folder is the root, XML and images may share a folder inside it.
            stem = stem.partition("/")[2] if stem.startswith(_INNER_FOLDERS) else stem
            by_stem.setdefault(stem, []).append(path)
        return by_stem

    def lists(self) -> dict[str, Path]:
        sets = folders.subfolder(self.root, "ImageSets")
        if sets is None:
            found = folders.files_with_suffix(self.root, ".txt")
            return {path.stem: path for path in found if path.stem.lower() in _LOOSE_LISTS}
        found = folders.files_with_suffix(folders.subfolder(sets, "Main") or sets, ".txt")
        return {path.stem: path for path in found if not _is_list_of_one_class(path)}

    def read_all(self) -> _Listing:
        parsed = [self._parse(image_id) for image_id in self.xml_files]
        listing = _sort_out(parsed)
        used = {image.path for image in listing.images}
        spare = sum(used.isdisjoint(paths) for paths in self._image_files.values())
        if spare and not listing.problems:
            message = f"{spare} images have no XML file, and are not used."
            listing.problems.append(Problem(str(self._image_folder), message, fatal=False))
        return listing

    def read_list(self, path: Path) -> _Listing:
        try:
            lines = read_lines(path)
        except BadFile as error:
            return _Listing([], [error.problem])
        entries: dict[str | int, _Image | Problem] = {}
        unlabelled = []
        for number, line in enumerate(map(str.strip, lines), 1):
            if image_id := self._id_in(line):
                entries[image_id] = self._parse(image_id)
            elif not line or line.startswith("#"):
                continue
            elif image := self._unlabelled_image_in(line, path):
                entries[image.id] = image
                message = "has no XML file, so it counts as an image with no object."
                unlabelled.append(Problem(str(image.path), message, fatal=False))
            else:
                message = f"line {number}: {line[:80]!r} has no XML file. Add it, or drop the line."
                entries[number] = Problem(str(path), message)
        return _sort_out([*entries.values(), *unlabelled])

    def is_mostly_unlabelled(self, path: Path) -> bool:
        try:
            found = [bool(self._id_in(line.strip())) for line in read_lines(path) if line.strip()]
        except BadFile:
            return False
        return 2 * sum(found) < len(found) and (not any(found) or "2012" in self.root.name)

    def _id_in(self, line: str) -> str | None:
        if line in self.xml_files:
            return line
        for name in _readings(line):
            if found := (name if name in self.xml_files else self._ids.get(fold(name))):
                return found
        return None

    def _unlabelled_image_in(self, line: str, source: Path) -> _Image | None:
        for name in _readings(line):
            if paths := self._image_files.get(fold(name)):
                return _Image(name, str(source), paths[0], _NO_OBJECTS)
        return None

    def _parse(self, image_id: str) -> _Image | Problem:
        if image_id not in self._parsed:
            source = self.xml_files[image_id]
            try:
                content = read_voc_file(source)
                path = self._image_path(image_id, content.filename)
                self._parsed[image_id] = _Image(image_id, source, path, content)
            except BadFile as error:
                self._parsed[image_id] = error.problem
        return self._parsed[image_id]

    def _image_path(self, image_id: str, filename: str) -> str | None:
        """The XML file's own name comes first, since <filename> goes stale on renaming."""
        if not self._image_files:
            return None
        filename = fold(base_name(filename))
        paths = self._image_files.get(without_image_suffix(fold(image_id)))
        if paths is None and without_image_suffix(filename) not in self._ids:
            paths = self._image_files.get(without_image_suffix(filename))
        if not paths:
            return None
        stem = base_name(image_id)
        return min(paths, key=lambda p: (stem not in base_name(p), fold(base_name(p)) != filename))


_INNER_FOLDERS = tuple(f"{name.lower()}/" for name in _XML_FOLDERS)
_LOOSE_LISTS = (*_STANDARD_SPLITS, "valid")


def _readings(line: str) -> Iterator[str]:
    """The ids that a list's line may mean: it may hold spaces, a path, a suffix or a column more."""
    if not line:
        return
    for text in (line, line.rsplit(maxsplit=1)[0], re.split("[\t,;]", line)[0]):
        name = without_image_suffix(text.strip("\"' ").replace("\\", "/")).removesuffix(".xml")
        yield name
        yield base_name(name)


def _is_list_of_one_class(path: Path) -> bool:
    """Such as ``cat_val.txt``, or ``train_val.txt``, whose lines end in 1, 0 or -1."""
    class_name, _, split = path.stem.rpartition("_")
    if not class_name or split not in _STANDARD_SPLITS:
        return False
    try:
        first = next((line.split() for line in read_lines(path) if line.strip()), None)
    except BadFile:
        return False
    return first is None or (len(first) > 1 and first[-1] in ("-1", "0", "1"))


def _sort_out(entries: list[_Image | Problem]) -> _Listing:
    return _Listing(
        [entry for entry in entries if isinstance(entry, _Image)],
        [entry for entry in entries if isinstance(entry, Problem)],
    )


# A folder with one of its lists, or with None for all that it holds.
_Part = tuple[_Folder, Path | None]


def _read_parts(parts: list[_Part]) -> _Listing:
    listings = [folder.read_list(path) if path else folder.read_all() for folder, path in parts]
    images: dict[str, _Image] = {}
    for listing, (folder, _) in zip(listings, parts, strict=True):
        for image in listing.images:
            # Two years of a home-made VOCdevkit may use one id for different images.
            image_id = f"{folder.root.name}/{image.id}" if image.id in images else image.id
            images[image_id] = image._replace(id=image_id) if image_id != image.id else image
    return _Listing(list(images.values()), [p for listing in listings for p in listing.problems])


def _class_files(parts: list[_Part]) -> Iterator[tuple[str, str]]:
    for image in _read_parts(parts).images:
        for name in image.content.names:
            yield name, image.source


def _read_split(parts: list[_Part]) -> Annotations:
    images, problems = _read_parts(parts)
    names = [name for image in images for name in image.content.names]
    labels = {name: label for label, name in enumerate(sorted(set(names)))}
    corners = [value for image in images for value in image.content.corners]
    boxes = np.array(corners, np.float64).reshape(-1, 4) - VOC_ORIGIN
    counts = np.array([len(image.content.names) for image in images], np.int64)
    image_indices = np.repeat(np.arange(len(images)), counts)
    for row in sort_corners(boxes):
        message = f"a box of {names[row]!r} {REVERSED_CORNERS}"
        problems.append(Problem(images[image_indices[row]].source, message, fatal=False))
    return Annotations(
        format="voc",
        classes=tuple(labels),
        category_ids=tuple(labels),
        image_ids=tuple(image.id for image in images),
        image_paths=tuple(Path(image.path) if image.path else None for image in images),
        image_sizes=np.array([image.content.size for image in images], np.int64).reshape(-1, 2),
        boxes=boxes,
        image_indices=image_indices,
        labels=np.array([labels[name] for name in names], np.int64),
        ignored=np.array([flag for image in images for flag in image.content.difficult], np.bool_),
        areas=box_areas(boxes),
        image_names=tuple(image.id + os.path.splitext(image.path or "")[1] for image in images),
        sources=tuple(image.source for image in images),
        problems=tuple(problems),
    )


def _splits_of(folder: _Folder, notes: list[str]) -> dict[str, list[_Part]]:
    splits: dict[str, list[_Part]] = {}
    for name, path in folder.lists().items():
        if split_role(name) == "test" and folder.is_mostly_unlabelled(path):
            notes.append(f"{path} lists images whose annotations are absent, so it is not used.")
        else:
            splits[name] = [(folder, path)]
    return splits or {WHOLE: [(folder, None)]}


def _splits_of_devkit(years: list[_Folder], notes: list[str]) -> dict[str, list[_Part]]:
    """The papers' recipe: train on the trainval of 2007 and 2012, and report 2007's test."""
    by_year = {year.root.name: _splits_of(year, notes) for year in years}
    if len(years) == 1:
        return by_year[years[0].root.name]
    # The sets of 2008 to 2011 are parts of 2012's.
    used = [name for name in by_year if name in ("VOC2007", "VOC2012")] or list(by_year)
    splits = {}
    for name in (*_STANDARD_SPLITS, WHOLE):
        if parts := [part for year in used for part in by_year[year].get(name, [])]:
            splits[name] = parts[:1] if name == "test" else parts
    for year, own in by_year.items():
        splits |= {f"{year}-{name}": parts for name, parts in own.items()}
    return splits


def find_voc(root: Path) -> Layout | None:
    notes: list[str] = []
    inner = folders.subfolders(root)
    years = [
        f for path in inner if path.name.upper().startswith("VOC") if (f := _Folder.find(path))
    ]
    by_split = {p.name: f for p in inner if split_role(p.name) if (f := _Folder.find(p))}
    splits: dict[str, list[_Part]]
    if folder := (None if by_split else _Folder.find(root)):
        splits = _splits_of(folder, notes)
    elif by_split:
        splits = {name: [(split_folder, None)] for name, split_folder in by_split.items()}
    elif years:
        splits = _splits_of_devkit(years, notes)
    else:
        return None
    readers = {
        name: SplitReader(partial(_read_split, parts), partial(_class_files, parts))
        for name, parts in splits.items()
    }
    return Layout("voc", readers, notes)
