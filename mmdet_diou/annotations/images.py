"""Images, turned to the frame in which their boxes were drawn."""

import os
import struct
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from mmdet_diou.annotations.forms import Annotations, Problem, raise_fatal
from mmdet_diou.annotations.reading import BadFile

# What each EXIF orientation asks a viewer to do. From 5 on, width and height change places.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError)
# How far outside a box may reach before that says anything: tools differ on VOC's first pixel.
BORDER_TOLERANCE = 1.0


@dataclass(frozen=True)
class ImageFile:
    """An image on disk. ``width`` and ``height`` are those of what :meth:`read` returns."""

    path: Path
    width: int
    height: int
    orientation: int = 1  # the EXIF orientation that is applied on reading
    levels: tuple[float, float] | None = None  # black and white, where it has more than 8 bits

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        decode: bool = False,
        levels: tuple[float, float] | None = None,
    ) -> "ImageFile":
        """The image upright, as a viewer shows it. ``decode`` proves that all of it is there."""
        try:
            with Image.open(path) as image:
                width, height = image.size
                orientation = _orientation(image)
                if decode:
                    image.draft(None, (1, 1))  # a JPEG decodes far faster at an eighth of its size
                    image.load()
        except _DECODING_ERRORS as error:
            raise _unreadable(path, error) from None
        if orientation >= 5:
            width, height = height, width
        return cls(Path(path), width, height, orientation)

    def as_stored(self) -> "ImageFile":
        """The image as a tool that knows no EXIF shows it."""
        if self.orientation >= 5:
            return ImageFile(self.path, self.height, self.width)
        return replace(self, orientation=1)

    def read(self) -> NDArray[np.uint8]:
        """Height × width × 3, RGB."""
        try:
            with Image.open(self.path) as stored:
                image: Image.Image = stored
                if self.orientation in _TURNS:
                    image = image.transpose(_TURNS[self.orientation])
                if image.mode.startswith("I"):  # converting would clip 16-bit grey to white
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                return np.array(image if image.mode == "RGB" else image.convert("RGB"))
        except _DECODING_ERRORS as error:
            raise _unreadable(self.path, error) from None


# What is known of each file, so that splits that share images open each once.
Opened = dict[Path, ImageFile | Problem]


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF by itself, and would decode a whole PNG to look for EXIF at its end.
    if image.format == "TIFF" or "exif" not in image.info:
        return 1
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except _DECODING_ERRORS:
        return 1
    return int(orientation) if orientation in _TURNS else 1


def _unreadable(path: str | os.PathLike[str], error: Exception) -> BadFile:
    cause = getattr(error, "strerror", None) or error
    if isinstance(error, Image.UnidentifiedImageError):
        cause = "it is in no known image format"
    return BadFile(os.fspath(path), f"the image is unreadable: {cause}. Replace or remove it.")


def _name(annotations: Annotations, index: int) -> int | str:
    return annotations.image_names[index] or annotations.image_ids[index]


def _missing(annotations: Annotations, index: int) -> Problem:
    message = f"the image {_name(annotations, index)!r} is missing. Add it, or remove its labels."
    return Problem(annotations.sources[index], message)


def _open_or_problem(path: Path, decode: bool) -> ImageFile | Problem:
    try:
        return ImageFile.open(path, decode)
    except BadFile as error:
        return error.problem


def _frames_that_fit(upright: ImageFile, size: NDArray, reach: NDArray) -> list[ImageFile]:
    """Of the upright and the stored frame, those that the annotation allows."""
    frames = list(dict.fromkeys([upright, upright.as_stored()]))
    frames = [f for f in frames if size[0] in (0, f.width) and size[1] in (0, f.height)]
    return [f for f in frames if reach[0] <= f.width and reach[1] <= f.height] or frames


def examine_images(
    annotations: Annotations, decode: bool = False, opened: Opened | None = None
) -> list[ImageFile | Problem]:
    """Each image in the frame of its boxes, or what is wrong with it.

    Some labelling tools obey EXIF and some do not. The annotated size tells which, or else how far
    the boxes reach. Where neither does (a half turn, a square), the split's other images decide.
    """
    opened = {} if opened is None else opened
    paths = annotations.image_paths
    new = [path for path in dict.fromkeys(paths) if path and path not in opened]
    open_one = partial(_open_or_problem, decode=decode)
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        # Only decoding lets go of the interpreter's lock.
        results = pool.map(open_one, new) if decode else map(open_one, new)
        opened.update(zip(new, results, strict=True))
    images = [opened[path] if path else _missing(annotations, n) for n, path in enumerate(paths)]
    reaches = np.zeros((len(images), 2))
    np.maximum.at(reaches, annotations.image_indices, annotations.boxes[:, 2:] - BORDER_TOLERANCE)
    obeys_exif: Counter[bool] = Counter()
    undecided = {}
    for index, image in enumerate(images):
        if isinstance(image, Problem):
            continue
        size = annotations.image_sizes[index]
        frames = _frames_that_fit(image, size, reaches[index])
        if not frames:
            images[index] = Problem(
                str(image.path),
                f"the image's size is {image.width}×{image.height}, but "
                f"{annotations.sources[index]} says {size[0]}×{size[1]}. "
                "If it was resized, scale its boxes too; else correct the annotated size.",
            )
        elif len(frames) == 2:
            undecided[index] = image
        elif image.orientation != 1:
            images[index] = frames[0]
            obeys_exif[frames[0] == image] += 1
    if obeys_exif[False] > obeys_exif[True]:
        for index, image in undecided.items():
            images[index] = image.as_stored()
    return images


def image_problems(annotations: Annotations, images: list[ImageFile | Problem]) -> list[Problem]:
    """The problems among ``images``; just one where no image at all was found."""
    problems = [image for image in images if isinstance(image, Problem)]
    if len(problems) < 2 or any(annotations.image_paths):
        return problems
    message = (
        f"the image {_name(annotations, 0)!r} is missing, like all {len(problems)} of its split. "
        "Scoring needs none; training looks in JPEGImages/, images/, the split's own folder, "
        "and beside the annotations."
    )
    return [Problem(problems[0].file, message)]


def image_files(annotations: Annotations) -> list[ImageFile]:
    """Every image of a split; a missing, unreadable or wrong-sized one is a ``UserError``."""
    images = examine_images(annotations)
    raise_fatal(image_problems(annotations, images))
    return [image for image in images if isinstance(image, ImageFile)]
