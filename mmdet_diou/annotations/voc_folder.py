"""One folder of VOC XML files: their images, and the id lists that divide them."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mmdet_diou.annotations import folders
from mmdet_diou.annotations.folders import STANDARD_SPLITS, base_name, fold, without_image_suffix
from mmdet_diou.annotations.forms import Problem
from mmdet_diou.annotations.reading import BadFile, read_lines
from mmdet_diou.annotations.voc_xml import VocFile, read_voc_file

_XML_FOLDERS = ("Annotations", "annotation", "xmls", "xml", "labels")
_NO_OBJECTS = VocFile("", (0, 0), [], [], [])


class VocImage(NamedTuple):
    id: str
    source: str
    path: str | None
    content: VocFile


Entry = VocImage | Problem


class VocFolder:
    """Each XML file is parsed once, however many splits list it."""

    def __init__(self, root: Path, image_folder: Path | None = None) -> None:
        self.root = root
        self._given_image_folder = image_folder
        self._parsed: dict[str, Entry] = {}

    @cached_property
    def xml_files(self) -> dict[str, str]:
        """The path for each image id; empty where this is no VOC folder."""
        for names in (_XML_FOLDERS, folders.IMAGE_FOLDERS):
            place = folders.subfolder(self.root, *names)
            if place and (found := {name[:-4]: path for name, path in folders.walk(place, ".xml")}):
                return found
        return {path.name[:-4]: str(path) for path in folders.files_with_suffix(self.root, ".xml")}

    def lists(self) -> dict[str, Path]:
        sets = folders.subfolder(self.root, "ImageSets")
        if sets is None:
            found = folders.files_with_suffix(self.root, ".txt")
            return {p.stem: p for p in found if p.stem.lower() in (*STANDARD_SPLITS, "valid")}
        found = folders.files_with_suffix(folders.subfolder(sets, "Main") or sets, ".txt")
        return {path.stem: path for path in found if not _is_list_of_one_class(path, found)}

    def read_all(self, inner_folder: str = "") -> list[Entry]:
        ids = [image_id for image_id in self.xml_files if image_id.startswith(inner_folder)]
        entries = [self._parse(image_id) for image_id in ids]
        used = [entry.path for entry in entries if isinstance(entry, VocImage)]
        if len(used) == len(entries):
            own = (p for stem, p in self._images.items() if stem.startswith(fold(inner_folder)))
            if spare := sum(map(set(used).isdisjoint, own)):
                message = f"images that have no XML file are not used: {spare}."
                entries.append(Problem(str(self._image_folder), message, fatal=False))
        return entries

    def read_list(self, path: Path) -> list[Entry]:
        try:
            lines = read_lines(path)
        except BadFile as error:
            return [error.problem]
        entries: dict[str | int, Entry] = {}
        for number, line in enumerate(map(str.strip, lines), 1):
            entry = self._entry_for(line, path)
            if isinstance(entry, str):
                entries[entry] = self._parse(entry)
            elif entry:
                # Labelling tools save no file for an image on which nothing was drawn.
                entries[entry.id] = entry
                message = "has no XML file, so it counts as an image with no object."
                entries[number] = Problem(str(entry.path), message, fatal=False)
            elif not line.strip(",;") or line.startswith("#"):
                continue
            else:
                message = f"line {number}: {line[:80]!r} has no XML file. Add it, or drop the line."
                entries[number] = Problem(str(path), message)
        return list(entries.values())

    def is_withheld(self, path: Path) -> bool:
        """Whether a test list is VOC2012's, whose download has XML files for other tasks only."""
        if not re.fullmatch(r"VOC20(0[89]|1[012])", self.root.name):
            return False
        try:
            found = [line.strip() in self.xml_files for line in read_lines(path) if line.strip()]
        except BadFile:
            return False
        return 2 * sum(found) < len(found)

    @cached_property
    def _ids(self) -> dict[str, str]:
        return {without_image_suffix(fold(image_id)): image_id for image_id in self.xml_files}

    @cached_property
    def _image_folder(self) -> Path:
        named = self._given_image_folder or folders.subfolder(self.root, *folders.IMAGE_FOLDERS)
        return named or self.root

    @cached_property
    def _images(self) -> dict[str, list[str]]:
        """The files for each folded name without its suffix."""
        by_stem: dict[str, list[str]] = {}
        for name, path in folders.walk(self._image_folder, folders.IMAGE_SUFFIXES):
            if not name.startswith("Segmentation"):  # masks, named as their images are
                by_stem.setdefault(without_image_suffix(fold(name)), []).append(path)
        return by_stem

    @cached_property
    def _stems_by_base_name(self) -> dict[str, list[str]]:
        stems: dict[str, list[str]] = {}
        for stem in self._images.keys() - self._ids.keys():
            stems.setdefault(base_name(stem), []).append(stem)
        return stems

    def _entry_for(self, line: str, source: Path) -> str | VocImage | None:
        """The id of the XML file that a list's line names, or else an image that has none."""
        for name in _readings(line):
            if image_id := (name if name in self.xml_files else self._ids.get(fold(name))):
                return image_id
            if (paths := self._images.get(fold(name))) and fold(base_name(name)) not in self._ids:
                return VocImage(name, str(source), paths[0], _NO_OBJECTS)
        return None

    def _parse(self, image_id: str) -> Entry:
        if image_id not in self._parsed:
            source = self.xml_files[image_id]
            try:
                content = read_voc_file(source)
                path = self._image_path(image_id, content.filename)
                self._parsed[image_id] = VocImage(image_id, source, path, content)
            except BadFile as error:
                self._parsed[image_id] = error.problem
        return self._parsed[image_id]

    def _image_path(self, image_id: str, filename: str) -> str | None:
        """The XML file's own name comes first, since <filename> goes stale on renaming."""
        if not self._images:
            return None
        stem, filename = without_image_suffix(fold(image_id)), fold(base_name(filename))
        if stem not in self._images:
            # Only an image that no other XML file is named after, and only if there is just one.
            names = (base_name(stem), without_image_suffix(filename))
            stems = next(filter(None, map(self._stems_by_base_name.get, names)), [])
            if len(stems) != 1:
                return None
            stem = stems[0]
        own = base_name(image_id)
        return min(
            self._images[stem],
            key=lambda path: (own not in base_name(path), fold(base_name(path)) != filename),
        )


def _readings(line: str) -> Iterator[str]:
    """The ids that a line may mean: it may hold spaces, a path, a suffix or a column more."""
    if not line:
        return
    yield line
    for text in (line, re.split("[\t,;]", line)[0], line.rsplit(maxsplit=1)[0]):
        name = without_image_suffix(text.strip("\"' ").replace("\\", "/")).removesuffix(".xml")
        yield name
        yield base_name(name)


def _is_list_of_one_class(path: Path, lists: list[Path]) -> bool:
    """Such as ``cat_val.txt``, or ``train_val.txt``, whose lines end in 1, 0 or -1."""
    class_name, _, split = path.stem.rpartition("_")
    of_split = [other for other in lists if other.stem.rpartition("_")[2] == split]
    if not class_name or split not in STANDARD_SPLITS or len(of_split) < 2:
        return False
    try:
        rows = [line.split() for line in read_lines(path)[:100]]
    except BadFile:
        return False
    return all(len(row) > 1 and row[-1] in ("-1", "0", "1") for row in rows if row)
