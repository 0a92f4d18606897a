"""The splits of a format that has a file for each image.

A file's split is named by the nearest folder or list that names one. What has none is the whole
data set, or the training data if the rest only reports, or else is listed as not used.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from mmdet_diou.annotations import places
from mmdet_diou.annotations.folders import Tree, fold, is_inside
from mmdet_diou.annotations.forms import Problem
from mmdet_diou.annotations.layout import WHOLE, not_used
from mmdet_diou.annotations.lists import Index, find_lists
from mmdet_diou.annotations.pairing import Item

# The split of the files that name none, where others do.
REST = "rest"
_FILES_SAMPLED = 10

Entries = list[Item | Problem]


@dataclass
class Division:
    splits: dict[str, Entries] = field(default_factory=dict)
    # What the lists of each folder add to them, as in the years of a VOCdevkit.
    by_folder: dict[str, dict[str, Entries]] = field(default_factory=dict)
    unused: list[Problem] = field(default_factory=list)


def name_items(
    tree: Tree, items: Sequence[Item], classes_in: Callable[[str], Iterable[str]]
) -> None:
    """Give each item its id, and the split that its folder names, or else its image's folder."""
    by_folder = defaultdict(list)
    for item in items:
        by_folder[item.folder].append(item)
    labelled = {f: own for f, own in by_folder.items() if any(item.labels for item in own)}
    class_folders = _class_folders(tree, labelled, classes_in)
    shared = len(tree.parts(os.path.commonpath([*labelled] or [tree.root])))

    def split_folder(folder: str) -> tuple[int | None, str | None]:
        parts = tree.parts(folder)
        hidden = [p if parts[: n + 1] not in class_folders else "" for n, p in enumerate(parts)]
        index = places.nearest_split(hidden)
        return index, None if index is None else parts[index]

    of_image: dict[str, str | None] = {}
    for folder, own in by_folder.items():
        parts = tree.parts(folder)
        (index, split), home = split_folder(folder), places.home(parts)
        start = home + 1 if home is not None else shared if index is None else index + 1
        prefix = "".join(f"{part}/" for part in parts[start:])
        for item in own:
            item.id, item.split = prefix + item.stem, split
            if item.image and not split:
                if (beside := item.image.rpartition(os.sep)[0]) not in of_image:
                    name = split_folder(beside)[1]
                    is_class = any(name == parts[-1] for parts in class_folders)
                    of_image[beside] = None if is_class else name
                item.split = of_image[beside]


def _class_folders(
    tree: Tree, by_folder: dict[str, list[Item]], classes_in: Callable[[str], Iterable[str]]
) -> set[tuple[str, ...]]:
    """Folders such as ``train`` beside ``car``, which are named after the objects in them."""
    below: dict[tuple[str, ...], list[Item]] = {}
    for folder, items in by_folder.items():
        parts = tree.parts(folder)
        for depth in range(len(parts)):
            below.setdefault(parts[: depth + 1], items)

    def is_of_its_class(parts: tuple[str, ...]) -> bool:
        files = [item.labels for item in below[parts] if item.labels][:_FILES_SAMPLED]
        name = places.place(parts[-1:])
        return any(places.place([fold(c)]) == name for file in files for c in classes_in(file))

    doubtful = [parts for parts in below if places.split_role(parts[-1])]
    parents = {parts[:-1] for parts in doubtful}
    others = (p for p in below if p[:-1] in parents and not places.split_role(p[-1]))
    by_class = {parts[:-1] for parts in others if is_of_its_class(parts)}
    return {parts for parts in doubtful if parts[:-1] in by_class and is_of_its_class(parts)}


def divide(tree: Tree, items: list[Item], spare: list[Item]) -> Division:
    """``spare`` are images that belong to a split only if a list names them."""
    division = Division()
    # Folders such as train/ and val/ outrank any list, unless one of them holds everything.
    outer = {
        folder: split if split and _is_outer(tree, folder, split) else None
        for folder, split in {(item.folder, item.split) for item in items}
    }
    is_one = len(set(outer.values())) == 1
    open_items = [item for item in items if is_one or not outer[item.folder]]
    governed: set[Item] = set()
    for scope, lists in find_lists(tree, items + spare).items():
        own = [item for item in open_items if is_inside(item.folder, scope)]
        # A copy of the data set inside itself is not read a second time.
        above = (names for top, names in division.by_folder.items() if is_inside(scope, top))
        if not any(item.labels for item in own) or any(lists.keys() & names for names in above):
            paths = [path for paths in lists.values() for path in paths]
            division.unused.append(not_used(paths, "other lists or folders name the splits"))
            continue
        governed.update(own)
        index = Index(
            tree, own + [i for i in spare if tree.image_root or is_inside(i.folder, scope)]
        )
        division.by_folder[scope] = {
            name: [entry for path in paths for entry in index.read(path)]
            for name, paths in lists.items()
        }
        for name, entries in division.by_folder[scope].items():
            division.splits.setdefault(name, []).extend(entries)
    for item in items:
        if item.split and item not in governed:
            division.splits.setdefault(item.split, []).append(item)
    division.splits = dict(sorted(division.splits.items()))
    add_the_rest(division, items)
    return division


def _is_outer(tree: Tree, folder: str, split: str) -> bool:
    parts = tree.parts(folder)
    return split in parts[: places.home(parts)]


def add_the_rest(division: Division, items: Sequence[Item]) -> None:
    used = {entry for entries in division.splits.values() for entry in entries}
    rest = [item for item in items if item not in used]
    filled = [n for n, own in division.splits.items() if any(isinstance(e, Item) for e in own)]
    if not division.splits:
        division.splits[WHOLE] = list(rest)
    elif not any(item.labels for item in rest):
        return
    elif filled and all(places.split_role(name) in ("val", "test") for name in division.splits):
        division.splits[REST] = list(rest)
    else:
        division.unused += unused_by_folder(rest, "no split's folder or list has it")


def unused_by_folder(items: Iterable[Item], reason: str) -> list[Problem]:
    by_folder = defaultdict(list)
    for item in items:
        if item.labels:
            by_folder[item.folder].append(item.labels)
    return [not_used(files, reason) for files in by_folder.values()]


def separate(entries: Entries) -> tuple[list[Item], list[Problem]]:
    """The items, each once, and the problems."""
    distinct = dict.fromkeys(entries)
    items = [entry for entry in distinct if isinstance(entry, Item)]
    return items, [entry for entry in distinct if isinstance(entry, Problem)]


def distinct_ids(tree: Tree, items: Collection[Item]) -> list[str]:
    """Two folders may use one id for different images. The later then gets its folder's name."""
    taken: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for item in items:
        id_ = item.id
        if id_ in taken:
            parts = tree.parts(item.folder)
            id_ = "/".join([*parts[: places.home(parts)][-1:], id_])
        if id_ in taken:
            id_ = "/".join([*parts, os.path.basename(item.image or item.source)])
        uses[id_] += 1
        taken[id_ if id_ not in taken else f"{id_} ({uses[id_] + 1})"] = None
    return list(taken)
