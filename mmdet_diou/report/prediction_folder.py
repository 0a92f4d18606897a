"""Which images ``predict`` reads, and where it writes without touching a file of the user's."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from mmdet_diou.annotations import folders
from mmdet_diou.errors import UserError, suggest
from mmdet_diou.files import write_text

IMAGE_LIST = "images.json"

# In the image list's `info`: every file that the prediction writes.
_OWN_FILES = "mmdet_diou_files"
# Pictures that a user would expect boxes on, in forms that are not read.
_UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".gif", ".dng", ".cr2", ".nef", ".arw")


def unread_photos(given: Iterable[Path]) -> list[Path]:
    return [Path(at) for path in given for _, at in folders.walk(path, _UNREAD_SUFFIXES)]


class PredictionFolder:
    """A prediction takes the place of an earlier one in its folder, and of nothing else."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise UserError(f"{path} is a file. --out names a folder.")
        self.path = path
        self._earlier = self._earlier_files()

    def _earlier_files(self) -> set[Path]:
        try:
            names = json.loads((self.path / IMAGE_LIST).read_bytes())["info"][_OWN_FILES]
            home = self.path.resolve()
            paths = {(home / name).resolve() for name in names}
        except (OSError, ValueError, KeyError, TypeError):
            return set()
        return {path for path in paths if path.is_relative_to(home)}

    def find_images(self, given: Iterable[Path]) -> dict[Path, str]:
        """Each image once, with a name for its picture that no other has on any file system."""
        names: dict[Path, tuple[Path, str]] = {}
        for path in given:
            for name, image in self._images_at(path):
                names.setdefault(image.resolve(), (image, name))
        pictures = _distinct_pictures([name for _, name in names.values()])
        return dict(zip((image for image, _ in names.values()), pictures, strict=True))

    def _images_at(self, path: Path) -> list[tuple[str, Path]]:
        if path.is_dir():
            inside = [(name, Path(at)) for name, at in folders.walk(path, folders.IMAGE_SUFFIXES)]
            inside = [
                (name, image) for name, image in inside if image.resolve() not in self._earlier
            ]
            if not inside:
                raise UserError(f"{path} holds no image ({', '.join(folders.IMAGE_SUFFIXES)}).")
            return inside
        if not path.exists():
            beside = os.listdir(path.parent) if path.parent.is_dir() else []
            raise UserError(
                f"{path} does not exist. {suggest(path.name, beside) if beside else ''}"
            )
        if path.resolve() in self._earlier:
            raise UserError(f"{path} would be replaced by this prediction. Name another --out.")
        return [(path.name, path)]

    def claim(self, files: Sequence[str], image_list: dict[str, Any]) -> None:
        """Clear the earlier prediction away, and write the image list, which records ``files``."""
        files = [IMAGE_LIST, *files]
        for path in (self.path / name for name in files):
            if os.path.lexists(path) and path.resolve() not in self._earlier:
                raise UserError(f"Predicting would overwrite {path}. Name another --out.")
        # The list goes last, so that after a kill every file of ours is still on one.
        for path in self._earlier - {(self.path / IMAGE_LIST).resolve()}:
            path.unlink(missing_ok=True)
        listed = {**image_list, "info": {**image_list["info"], _OWN_FILES: files}}
        # Escaped to ASCII, since a file's name need not be valid UTF-8.
        write_text(self.path / IMAGE_LIST, json.dumps(listed, indent=2) + "\n")


def _distinct_pictures(names: Sequence[str]) -> Iterator[str]:
    """``a.png`` is drawn as ``a.jpg``; a second ``a`` as ``a_2.jpg``, unless that is an image's."""
    stems = [str(PurePosixPath(name).with_suffix("")) for name in names]
    taken = set(map(folders.fold, stems))
    seen: Counter[str] = Counter()
    for stem in stems:
        key = folders.fold(stem)
        seen[key] += 1
        if seen[key] > 1:
            while f"{key}_{seen[key]}" in taken:
                seen[key] += 1
            stem = f"{stem}_{seen[key]}"
        yield f"{stem}.jpg"
