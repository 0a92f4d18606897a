"""Which images ``predict`` reads, and where it writes without touching a file of the user's."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from mmdet_diou.annotations import folders
from mmdet_diou.errors import UserError, suggest
from mmdet_diou.output import OutputFolder

IMAGE_LIST = "images.json"

# Pictures that a user would expect boxes on, in forms that are not read.
_UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".gif", ".dng", ".cr2", ".nef", ".arw")


def unread_photos(given: Iterable[Path]) -> list[Path]:
    return [Path(at) for path in given for _, at in folders.walk(path, _UNREAD_SUFFIXES)]


def prediction_output(
    folder: Path, files: Iterable[str] = (), data: Iterable[Path] = ()
) -> OutputFolder:
    """A prediction takes the place of an earlier one in its folder, and of nothing else."""
    return OutputFolder(folder, "prediction", files, data=data, unlisted=_files_of_release)


def _files_of_release(folder: Path) -> list[str]:
    """Release 0.1.0 listed them in its image list."""
    try:
        return list(json.loads((folder / IMAGE_LIST).read_bytes())["info"]["mmdet_diou_files"])
    except (OSError, ValueError, KeyError, TypeError):
        return []


def find_images(given: Iterable[Path], out: Path | None) -> dict[Path, str]:
    """Each image once, with a name for its picture that no other has on any file system."""
    earlier: set[Path] = set()
    if out is not None:
        guard = prediction_output(out)
        guard.check([IMAGE_LIST])
        earlier = {(out / name).resolve() for name in guard.files()}
    names: dict[Path, tuple[Path, str]] = {}
    for path in given:
        for name, image in _images_at(path, earlier):
            names.setdefault(image.resolve(), (image, name))
    if not names:
        raise UserError("Name at least one image, or a folder of them.")
    pictures = _distinct_pictures([name for _, name in names.values()])
    return dict(zip((image for image, _ in names.values()), pictures, strict=True))


def _images_at(path: Path, earlier: set[Path]) -> list[tuple[str, Path]]:
    if path.is_dir():
        inside = [(name, Path(at)) for name, at in folders.walk(path, folders.IMAGE_SUFFIXES)]
        inside = [(name, image) for name, image in inside if image.resolve() not in earlier]
        if not inside:
            raise UserError(f"{path} holds no image ({', '.join(folders.IMAGE_SUFFIXES)}).")
        return inside
    if not path.exists():
        beside = os.listdir(path.parent) if path.parent.is_dir() else []
        raise UserError(f"{path} does not exist. {suggest(path.name, beside) if beside else ''}")
    if path.resolve() in earlier:
        raise UserError(f"{path} would be replaced by this prediction. Name another --out.")
    return [(path.name, path)]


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
