"""Which class each number in a YOLO label file stands for."""

import os
from typing import NamedTuple

import msgspec

from mmdet_diou.annotations.classes import distinct_names
from mmdet_diou.annotations.folders import Tree, is_inside
from mmdet_diou.annotations.formats.yolo.description import Description
from mmdet_diou.annotations.forms import Problem
from mmdet_diou.annotations.layout import not_used
from mmdet_diou.annotations.reading import BadFile, clean_name, read_json, read_start, read_text

# Of two in one folder, the earlier is read. Label Studio's notes.json has the true numbers.
_LISTS = ("notes.json", ".names", "classes.txt", "_darknet.labels", "labels.txt")


class ClassList(NamedTuple):
    file: str
    names: dict[int, str]


class _Category(msgspec.Struct):
    id: int
    name: str


class _Notes(msgspec.Struct):
    categories: list[_Category]


def is_class_list(name: str) -> bool:
    return name.lower() in _LISTS or name.lower().endswith(".names")


def _read(tree: Tree, path: str) -> ClassList:
    tree.watch([path])
    if path.lower().endswith(".json"):
        notes = read_json(path, _Notes, "Label Studio's notes.json")
        names = dict(sorted((item.id, clean_name(item.name)) for item in notes.categories))
    else:
        lines = list(map(clean_name, read_text(path).strip().splitlines()))
        # Some tools give a blank line a number and some do not. Double spacing leaves no doubt.
        if not all(lines) and any(lines[1::2]):
            cause = f"has a blank line after {lines[lines.index('') - 1]!r}"
            raise BadFile(path, f"{cause}, so the later classes' numbers are in doubt. Delete it.")
        names = dict(enumerate(filter(None, lines)))
    return _class_list(path, names)


def _class_list(path: str, names: dict[int, str]) -> ClassList:
    distinct = distinct_names([(name, number) for number, name in names.items()])
    return ClassList(path, {int(number): name for name, number in distinct.items()})


def _found_lists(tree: Tree) -> list[str]:
    def precedence(path: str) -> tuple[int, int]:
        return path.count(os.sep), next(n for n, e in enumerate(_LISTS) if path.lower().endswith(e))

    paths = [path for path in tree.paths(_LISTS) if is_class_list(os.path.basename(path))]
    tree.watch(paths)
    paths = [p for p in paths if not p.lower().endswith(".json") or "categories" in read_start(p)]
    return sorted(paths, key=precedence)


def class_lists(
    tree: Tree, description: Description | None, folders: list[str], may_search: bool
) -> tuple[dict[str, ClassList], list[Problem]]:
    """The list for each folder of labels, and a line for each list that says otherwise.

    The description's holds everywhere. Without one the nearest does, since labelImg writes a list
    into each folder, in the order in which the classes were first used there.
    """
    paths = _found_lists(tree) if may_search else []
    given = _described(tree, description, paths) if description else None
    found, unread = [], []
    for path in paths:
        try:
            found.append(_read(tree, path))
        except BadFile as error:
            if not given:
                raise
            unread.append(error.problem._replace(fatal=False))
    found = [own for own in found if own.names]
    if not given and not found and description and description.count:
        given = ClassList(description.file, {n: str(n) for n in range(description.count)})
    if not given and not found:
        return {}, unread

    def nearest(folder: str) -> ClassList:
        above = [own for own in found if is_inside(folder, os.path.dirname(own.file))]
        return max(above, key=lambda own: own.file.count(os.sep), default=found[0])

    chosen = {folder: given or nearest(folder) for folder in folders}
    used = list(chosen.values())
    differing = [own.file for own in found if all(own.names != other.names for other in used)]
    if differing and used:
        unread.append(not_used(differing, f"its classes differ from those of {used[0].file}"))
    return chosen, unread


def _described(tree: Tree, description: Description, found: list[str]) -> ClassList | None:
    if description.names:
        return _class_list(description.file, description.names)
    if not description.names_file:
        return None
    if path := description.locate(tree, description.names_file):
        return _read(tree, path)
    if found:
        return None
    message = f"names is {description.names_file[:80]!r}, which is no file. List them as [a, b]."
    raise BadFile(description.file, message)
