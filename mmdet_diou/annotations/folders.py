"""Finding files as Windows and macOS would: whatever their case, slashes or form of accents."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from mmdet_diou.annotations.reading import BadFile, clean_name

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm")
IMAGE_FOLDERS = ("JPEGImages", "images", "PNGImages", "image", "imgs", "img")
STANDARD_SPLITS = ("train", "val", "trainval", "test")

_ROLES = {
    "trainval": "trainval",
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
}


def split_role(name: str) -> str | None:
    """``train``, ``val``, ``trainval`` or ``test``, where a word of the name says which."""
    roles = {_ROLES[word] for word in re.findall("[a-z]+", name.lower()) if word in _ROLES}
    if roles == {"train", "val"}:
        return "trainval"
    return roles.pop() if len(roles) == 1 else None


def fold(name: str) -> str:
    return clean_name(name).replace("\\", "/").casefold()


def base_name(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def without_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _entries(folder: Path, is_wanted: Callable[[os.DirEntry], bool]) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            names = [e.name for e in entries if not _is_hidden(e.name) and is_wanted(e)]
    except OSError as error:
        raise BadFile(folder, f"cannot be listed: {error.strerror}.") from None
    return [folder / name for name in sorted(names)]


def children(folder: Path) -> list[Path]:
    return _entries(folder, lambda entry: True)


def subfolders(folder: Path) -> list[Path]:
    return _entries(folder, lambda entry: entry.is_dir())


def files_with_suffix(folder: Path, suffix: str) -> list[Path]:
    return _entries(folder, lambda entry: entry.name.lower().endswith(suffix))


def subfolder(folder: Path, *names: str) -> Path | None:
    """The first of ``names`` that is a folder inside ``folder``, in any case."""
    found = {path.name.casefold(): path for path in reversed(subfolders(folder))}
    return next((found[name.casefold()] for name in names if name.casefold() in found), None)


def walk(folder: Path, suffixes: str | tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """The name relative to ``folder`` and the path of each such file, at any depth."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in sorted(files):
            if name.lower().endswith(suffixes) and not _is_hidden(name):
                yield prefix + name, f"{parent}{os.sep}{name}"


class FileFinder:
    """Looks files up with one listing for each folder, where a stat for each file would crawl."""

    def __init__(self) -> None:
        self._listings: dict[tuple[Path, str], tuple[Path, dict[str, str]]] = {}

    def find(self, folder: Path, name: str) -> Path | None:
        parent, slash, leaf = name.replace("\\", "/").rpartition("/")
        key = (folder, parent + slash)
        if key not in self._listings:
            place = Path(os.path.normpath(folder / key[1]))
            try:
                names = os.listdir(place)
            except (OSError, ValueError):
                names = []
            self._listings[key] = place, {fold(n): n for n in names} | {n: n for n in names}
        place, listing = self._listings[key]
        found = listing and (listing.get(leaf) or listing.get(fold(leaf)))
        return place / found if found else None
