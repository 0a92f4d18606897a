"""Finding files as Windows and macOS would: whatever their case, slashes or form of accents."""

import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mmdet_diou.annotations.memory import Stamp, is_settled, stamp
from mmdet_diou.annotations.reading import BadFile, clean_name

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm")
MAX_FILES = 10_000_000
MAX_FOLDERS = 200_000
MAX_DEPTH = 64

# These hold other programs' files, or what earlier runs wrote.
_NO_DATA = {"work_dirs", "node_modules", "site-packages", "__pycache__", "lost+found"}

# The names of some files in each of some folders.
Files = dict[str, list[str]]


def fold(name: str) -> str:
    return clean_name(name).replace("\\", "/").casefold()


def base_name(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def without_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


class Listing(NamedTuple):
    """What a folder holds, in order, without what is hidden."""

    folders: list[str]
    files: list[str]
    is_output: bool = False


def _list(folder: str | Path) -> Listing:
    folders: list[str] = []
    files: list[str] = []
    is_output = False
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name[0] != "." and entry.name != "__MACOSX":
                    is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                    (folders if is_folder else files).append(entry.name)
                elif entry.is_dir(follow_symlinks=False):
                    from mmdet_diou import output

                    is_output = output.is_output(folder)
    except (OSError, ValueError) as error:
        raise BadFile(folder, f"cannot be listed: {getattr(error, 'strerror', error)}.") from None
    return Listing(sorted(folders), sorted(files), is_output)


def children(folder: Path) -> list[Path]:
    listing = _list(folder)
    return [folder / name for name in sorted(listing.folders + listing.files)]


def walk(folder: Path, suffixes: str | tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """The name relative to ``folder`` and the path of each such file, at any depth."""
    tree, seen = Tree(str(folder)), set()
    for parent, names in tree.files(suffixes).items():
        if (real := os.path.realpath(parent)) not in seen:
            seen.add(real)
            prefix = "".join(f"{part}/" for part in tree.parts(parent))
            yield from ((prefix + name, os.path.join(parent, name)) for name in names)


class Tree:
    """The folders below ``root``, each listed once, and whether what was read is still as it was.

    ``image_root`` is the folder of the images, where the user has named it.
    """

    def __init__(self, root: str, image_root: str | None = None) -> None:
        self.root, self.image_root = root, image_root
        self.unlistable: dict[str, BadFile] = {}
        self._listings: dict[str, Listing] = {}
        self._spellings: dict[str, dict[str, str]] = {}
        self._walks: dict[str, list[str]] = {}
        self._stamps: dict[str, Stamp | None] = {}
        self._is_settled = True

    def watch(self, paths: Iterable[str]) -> None:
        """Call before reading these, so that :meth:`is_unchanged` covers them."""
        now = time.time_ns()
        new = {path: stamp(path) for path in paths if path not in self._stamps}
        self._stamps |= new
        self._is_settled &= all(is_settled(found, now) for found in new.values())

    def is_unchanged(self) -> bool:
        return self._is_settled and all(stamp(p) == was for p, was in self._stamps.items())

    def listing(self, folder: str) -> Listing:
        if folder not in self._listings:
            self.watch([folder])
            try:
                self._listings[folder] = _list(folder)
            except BadFile as error:
                self._listings[folder] = Listing([], [])
                if os.path.isdir(folder):
                    self.unlistable[folder] = error
        return self._listings[folder]

    def subfolders(self, folder: str) -> list[str]:
        return [os.path.join(folder, name) for name in self.listing(folder).folders]

    def find(self, folder: str, name: str) -> str | None:
        """How the file or folder ``name`` is spelled in ``folder``, if it is there."""
        if folder not in self._spellings:
            names = self.listing(folder).files + self.listing(folder).folders
            self._spellings[folder] = dict(zip(names, names, strict=True))
        spellings = self._spellings[folder]
        if name not in spellings and "/" not in spellings:  # no file is called "/"
            spellings.update({fold(n): n for n in spellings} | spellings | {"/": ""})
        return spellings.get(name) or spellings.get(fold(name)) or None

    def locate(self, folder: str, relative: str) -> str | None:
        """The path that ``relative`` leads to from ``folder``, if it is there in any case."""
        path = os.path.normpath(os.path.join(folder, relative.replace("\\", "/")))
        self.watch([path])
        if os.path.exists(path):
            return path
        if not is_inside(path, folder):
            return None
        for part in Path(path).relative_to(folder).parts:
            if not (spelling := self.find(folder, part)):
                return None
            folder = os.path.join(folder, spelling)
        return folder

    def below(self, top: str) -> list[str]:
        """``top`` and the folders below it, each before those that it holds. Links are followed."""
        if top in self._walks:
            return self._walks[top]
        found, files = [], 0
        waiting: list[tuple[str, tuple[str, ...]]] = [(top, (os.path.realpath(top),))]
        while waiting:
            folder, real_parents = waiting.pop()
            listing = self.listing(folder)
            if listing.is_output and folder != top:
                continue
            found.append(folder)
            files += len(listing.files)
            if files > MAX_FILES or len(found) > MAX_FOLDERS or len(real_parents) > MAX_DEPTH:
                limits = f"{MAX_FILES:,} files, {MAX_FOLDERS:,} folders or {MAX_DEPTH} levels"
                raise BadFile(top, f"holds more than {limits}. Give the data set's own folder.")
            for name in reversed(listing.folders):
                inner, real = os.path.join(folder, name), os.path.join(real_parents[-1], name)
                if is_link := os.path.islink(inner):
                    real = os.path.realpath(inner)
                leads_back = is_link and any(is_inside(parent, real) for parent in real_parents)
                if name not in _NO_DATA and not leads_back:
                    waiting.append((inner, (*real_parents, real)))
        self._walks[top] = found
        return found

    def files(self, suffixes: str | tuple[str, ...], *tops: str) -> Files:
        """The files of a kind below ``tops``, or below the root."""
        found = {}
        for folder in dict.fromkeys(f for top in tops or [self.root] for f in self.below(top)):
            if names := [n for n in self.listing(folder).files if n.lower().endswith(suffixes)]:
                found[folder] = names
        return found

    def paths(self, suffixes: str | tuple[str, ...]) -> list[str]:
        """The same as paths, those nearest to the root first."""
        files = self.files(suffixes)
        paths = (os.path.join(folder, name) for folder, names in files.items() for name in names)
        return sorted(paths, key=lambda path: path.count(os.sep))

    def parts(self, folder: str) -> tuple[str, ...]:
        """The names that lead to ``folder`` from the root; all of them, if it lies elsewhere."""
        top = next((t for t in (self.root, self.image_root) if t and is_inside(folder, t)), "")
        return tuple(filter(None, folder[len(top) :].split(os.sep)))
