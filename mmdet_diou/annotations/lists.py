"""Text files that list the images of a split."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from mmdet_diou.annotations import places
from mmdet_diou.annotations.folders import Tree, base_name, fold, is_inside, without_image_suffix
from mmdet_diou.annotations.forms import Problem
from mmdet_diou.annotations.pairing import Item, stem_key
from mmdet_diou.annotations.reading import BadFile, read_lines

_LINES_TRIED = 100


class Index:
    """Finds the image that a line of a list means."""

    def __init__(self, tree: Tree, items: Sequence[Item]) -> None:
        self._tree = tree
        # Each item under every ending of its paths: "a", "val/a" and "images/val/a".
        self._by_ending: dict[str, list[Item]] = defaultdict(list)
        uses = Counter(item.id for item in items if item.labels)
        self._by_id = {item.id: item for item in items if item.labels and uses[item.id] == 1}
        self._by_stem: dict[str, list[Item]] = defaultdict(list)
        for item in items:
            image = stem_key(os.path.basename(item.image or item.stem))
            for stem in {stem_key(item.stem), image}:
                self._by_stem[stem].append(item)
        self._indexed: set[str] = set()
        self._folder_names = {name for item in items for name in _folder_names(item)}

    def has_name(self, stem: str) -> bool:
        return fold(stem) in self._by_stem

    def find(self, line: str) -> list[Item]:
        """One item; none if the line is unknown; several if it could mean any of them."""
        if item := self._by_id.get(line):
            return [item]
        for name in _readings(line):
            *folders, stem = fold(name).split("/")
            found = self._by_stem.get(stem, [])
            if len(found) > 1:
                found = self._with_longest_ending(folders, stem)
            if folders and folders[-1] in self._folder_names:  # then a namesake is another image
                found = [i for i in found if not i.image or folders[-1] in _folder_names(i)]
            if role := places.role_of(folders[-2:]):  # never an image of another split's folder
                found = [item for item in found if _role(self._tree, item) in (None, role)]
            for is_meant in (
                lambda item: item.labels,
                lambda item, name=name: fold(item.id) == fold(name),
                lambda item: item.image and base_name(item.image) in line,
            ):
                found = list(filter(is_meant, found)) or found if len(found) > 1 else found
            if found:
                depth = min(item.folder.count(os.sep) for item in found)
                return [item for item in found if item.folder.count(os.sep) == depth]
        return []

    def _with_longest_ending(self, folders: list[str], stem: str) -> list[Item]:
        if stem not in self._indexed:
            self._indexed.add(stem)
            for item in self._by_stem[stem]:
                paths = [
                    fold(os.path.dirname(p)).split("/") for p in (item.labels, item.image) if p
                ]
                for ending in {"/".join([*p[n:], stem]) for p in paths for n in range(len(p) + 1)}:
                    self._by_ending[ending].append(item)
        endings = ("/".join([*folders[n:], stem]) for n in range(len(folders) + 1))
        return next(filter(None, map(self._by_ending.get, endings)))

    def read(self, path: str) -> list[Item | Problem]:
        self._tree.watch([path])
        try:
            lines = read_lines(path)
        except BadFile as error:
            return [error.problem]
        entries: list[Item | Problem] = []
        for number, line in enumerate(map(str.strip, lines), 1):
            found = self.find(line)
            if len(found) == 1:
                entries += found
            elif found:
                both = f"{found[0].source} and {found[1].source}"
                message = f"line {number}: {line[:80]!r} fits both {both}. Add its folder."
                entries.append(Problem(path, message))
            elif line.strip(',;"') and not line.startswith("#"):
                message = "has no annotation file and no image. Add them, or drop the line."
                entries.append(Problem(path, f"line {number}: {line[:80]!r} {message}"))
        return entries or [Problem(path, "is empty, so its split has no image.", fatal=False)]


def _folder_names(item: Item) -> list[str]:
    return [path.rsplit(os.sep, 2)[-2].casefold() for path in (item.labels, item.image) if path]


def _role(tree: Tree, item: Item) -> str | None:
    return places.role_of(tree.parts(os.path.dirname(item.image or item.source))[-2:])


def _readings(line: str) -> Iterator[str]:
    """The names that a line may mean: it may hold spaces, a path, a suffix or a column more."""
    if line:
        for text in (line, re.split("[\t,;]", line)[0], line.rsplit(maxsplit=1)[0]):
            name = without_image_suffix(text.strip("\"' ").replace("\\", "/"))
            yield name.removesuffix(".xml").removesuffix(".txt")


def _first_lines(tree: Tree, path: str) -> list[str]:
    tree.watch([path])
    try:
        return list(filter(None, map(str.strip, read_lines(path)[:_LINES_TRIED])))
    except BadFile:
        return []


def find_lists(tree: Tree, items: Sequence[Item]) -> dict[str, dict[str, list[str]]]:
    """For each folder whose images are divided by lists, the lists of each split.

    Those are the files in ``ImageSets/Main``, or else the ones named like ``train.txt``.
    """
    texts = tree.files(".txt")
    found = {}
    for folder in tree.below(tree.root):
        if os.path.basename(folder).lower() == "imagesets":
            main = os.path.join(folder, tree.find(folder, "Main") or "").rstrip(os.sep)
            if lists := _image_sets(tree, main, texts.get(main, [])):
                found[os.path.dirname(folder)] = lists
    if found:
        return found

    own = {item.labels for item in items}
    named = (p for p in tree.paths(".txt") if p not in own)
    candidates = [p for p in named if places.is_plain_split(os.path.basename(p)[:-4])]
    index = Index(tree, items if candidates else [])
    annotated = {item.folder for item in items if item.labels}
    for path in candidates:
        scope, name = os.path.dirname(path), os.path.basename(path)[:-4]
        if index.has_name(name):  # the caption or labels of an image called test_1.jpg
            continue
        while scope != tree.root and not any(is_inside(folder, scope) for folder in annotated):
            scope = os.path.dirname(scope)
        # One that lies right there counts even if empty or wrong. Elsewhere it may be a log.
        is_certain = name.isalpha() and scope == os.path.dirname(path)
        if is_certain or any(map(index.find, _first_lines(tree, path))):
            found.setdefault(scope, {}).setdefault(name, [path])
    return found


def _image_sets(tree: Tree, folder: str, names: list[str]) -> dict[str, list[str]]:
    """A list such as ``cat_val.txt``, whose lines end in 1, 0 or -1, counts only for ``val``."""
    paths = {name[:-4]: os.path.join(folder, name) for name in names}
    by_ending = defaultdict(list)
    for name in paths:
        by_ending[name.rpartition("_")[2]].append(name)
    lists: dict[str, list[str]] = {}
    for name, path in paths.items():
        class_name, _, split = name.rpartition("_")
        if class_name and places.split_role(split) and len(by_ending[split]) > 1:
            rows = [line.split() for line in _first_lines(tree, path)]
            if all(len(row) > 1 and row[-1] in ("-1", "0", "1") for row in rows):
                if split not in paths:
                    lists.setdefault(split, []).append(path)
                continue
        lists[name] = [path]
    return lists
