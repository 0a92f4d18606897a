"""Images, turned to the frame in which their boxes were drawn."""

import os
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from mmdet_diou.annotations import pixels
from mmdet_diou.annotations.forms import Annotations, Problem, raise_fatal
from mmdet_diou.annotations.memory import once, remembered_for_each
from mmdet_diou.annotations.pixels import Levels
from mmdet_diou.annotations.reading import BadFile, read_each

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
# Of a deep image, until it or its set has been measured.
_UNMEASURED = (0.0, 0.0)
_FILES_PER_TASK = 128


@dataclass(frozen=True)
class ImageFile:
    """An image on disk. ``width`` and ``height`` are those of what :meth:`read` returns."""

    path: Path
    width: int
    height: int
    orientation: int = 1  # the EXIF orientation that is applied on reading
    levels: Levels | None = None  # black and white, where it has more than 8 bits

    @classmethod
    def open(
        cls, path: str | os.PathLike[str], decode: bool = False, levels: Levels | None = None
    ) -> "ImageFile":
        """The image upright, as a viewer shows it. ``decode`` proves that all of it is there.

        An image of more than 8 bits gets ``levels``, or else those that suit it alone.
        """
        width, height, orientation, is_deep = _describe(os.fspath(path), decode)
        if is_deep and not levels:
            levels = pixels.levels_of([_value_range(os.fspath(path))])
        return cls(Path(path), width, height, orientation, levels if is_deep else None)

    def as_stored(self) -> "ImageFile":
        """The image as a tool that knows no EXIF shows it."""
        if self.orientation >= 5:
            return replace(self, width=self.height, height=self.width, orientation=1)
        return replace(self, orientation=1)

    def read(self) -> NDArray[np.uint8]:
        """Height × width × 3, RGB."""
        with _opened(self.path) as image:
            if self.levels:
                deep = pixels.deep_pixels(image, self.path)
                image = Image.fromarray(pixels.to_bytes(deep, self.levels))
            if self.orientation in _TURNS:
                image = image.transpose(_TURNS[self.orientation])
            return np.array(image if image.mode == "RGB" else image.convert("RGB"))


@contextmanager
def _opened(path: Path | str) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except _DECODING_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, Image.UnidentifiedImageError):
            cause = "it is in no known image format, or has a kind of pixel that is not read"
        raise BadFile(path, f"the image is unreadable: {cause}. Replace or remove it.") from None


def _describe(path: str, decode: bool) -> list[int]:
    """The upright width and height, the orientation, and whether it has more than 8 bits."""
    with _opened(path) as image:
        width, height = image.size
        orientation, is_deep = _orientation(image), pixels.is_deep(image)
        if decode:
            image.draft("L", (1, 1))  # a JPEG decodes far faster in grey, at an eighth of its size
            image.load()
    return [*((height, width) if orientation >= 5 else (width, height)), orientation, is_deep]


def _value_range(path: str) -> list[float]:
    with _opened(path) as image:
        return pixels.value_range(pixels.deep_pixels(image, path))


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF by itself, and would decode a whole PNG to look for EXIF at its end.
    if image.format == "TIFF" or "exif" not in image.info:
        return 1
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except _DECODING_ERRORS:
        return 1
    return int(orientation) if orientation in _TURNS else 1


def _map_in_threads(function: Callable[[str], Any], paths: list[str]) -> Iterator[Any]:
    """Waiting for a disk, and decoding, let go of the interpreter's lock."""
    step = min(_FILES_PER_TASK, 1 + len(paths) // 16)
    tasks = [paths[start : start + step] for start in range(0, len(paths), step)]
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        return chain.from_iterable(list(pool.map(lambda task: list(map(function, task)), tasks)))


def open_images(paths: Sequence[Path], decode: bool = False) -> list[ImageFile | Problem]:
    """Each image upright, or what is wrong with it. One that was seen before is not opened."""
    found: list[Any]
    if decode:
        found = read_each("decoded image", paths, partial(_describe, decode=True), _map_in_threads)
    else:
        found = remembered_for_each("decoded image", paths, lambda names: [None] * len(names))
        unseen = [path for path, facts in zip(paths, found, strict=True) if facts is None]
        headers = iter(read_each("image", unseen, partial(_describe, decode=False)))
        found = [facts or next(headers) for facts in found]
    return [
        facts
        if isinstance(facts, Problem)
        else ImageFile(path, facts[0], facts[1], facts[2], _UNMEASURED if facts[3] else None)
        for path, facts in zip(paths, found, strict=True)
    ]


def _levels_of_the_set(annotations: Annotations) -> Levels:
    from mmdet_diou.annotations.dataset import open_dataset  # whose readers open images

    own = [path for path in annotations.image_paths if path]
    paths = open_dataset(*annotations.root).every_image() if annotations.root else own
    deep = [i.path for i in open_images(paths) if isinstance(i, ImageFile) and i.levels]
    ranges = read_each("value range", deep, _value_range, _map_in_threads)
    return pixels.levels_of(found for found in ranges if not isinstance(found, Problem))


def _name(annotations: Annotations, index: int) -> int | str:
    return annotations.image_names[index] or annotations.image_ids[index]


def _missing(annotations: Annotations, index: int) -> Problem:
    message = f"the image {_name(annotations, index)!r} is missing. Add it, or remove its labels."
    return Problem(annotations.sources[index], message)


def _frames_that_fit(upright: ImageFile, size: Sequence[int], reach: NDArray) -> list[ImageFile]:
    """Of the upright and the stored frame, those that the annotation allows."""
    frames = list(dict.fromkeys([upright, upright.as_stored()]))
    frames = [f for f in frames if size[0] in (0, f.width) and size[1] in (0, f.height)]
    return [f for f in frames if reach[0] <= f.width and reach[1] <= f.height] or frames


def examine_images(annotations: Annotations, decode: bool = False) -> list[ImageFile | Problem]:
    """Each image in the frame of its boxes, or what is wrong with it.

    Some labelling tools obey EXIF and some do not. The annotated size tells which, or else how far
    the boxes reach. Where neither does (a half turn, a square), the split's other images decide.
    """
    # The answer keeps the tuple of paths alive, so that no other split can get its id.
    split = id(annotations.image_paths), len(annotations.boxes), annotations.levels
    _, answers = once(("images", *split), lambda: (annotations.image_paths, dict[bool, list]()))
    if decode not in answers and True not in answers:
        answers[decode] = _examine(annotations, decode)
    return answers[max(answers)]


def _examine(annotations: Annotations, decode: bool) -> list[ImageFile | Problem]:
    paths = annotations.image_paths
    opened = iter(open_images([path for path in paths if path], decode))
    images = [next(opened) if path else _missing(annotations, n) for n, path in enumerate(paths)]
    if deep := {n: i for n, i in enumerate(images) if isinstance(i, ImageFile) and i.levels}:
        levels = annotations.levels or _levels_of_the_set(annotations)
        for index, file in deep.items():
            images[index] = replace(file, levels=levels)
    starts = np.searchsorted(annotations.image_indices, np.arange(len(images) + 1))
    obeys_exif: Counter[bool] = Counter()
    undecided = {}
    for index, size in enumerate(zip(*annotations.image_sizes.T.tolist(), strict=True)):
        image = images[index]
        if isinstance(image, Problem):
            continue
        if image.orientation == 1 and (image.width, image.height) == size:
            continue
        boxes = annotations.boxes[starts[index] : starts[index + 1]]
        frames = _frames_that_fit(
            image, size, boxes[:, 2:].max(axis=0, initial=0) - BORDER_TOLERANCE
        )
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
        "Scoring needs none. For training, put them in the data folder, as in images/."
    )
    return [Problem(problems[0].file, message)]


def image_files(annotations: Annotations) -> list[ImageFile]:
    """Every image of a split; a missing, unreadable or wrong-sized one is a ``UserError``."""
    images = examine_images(annotations)
    raise_fatal(image_problems(annotations, images))
    return [image for image in images if isinstance(image, ImageFile)]
