"""Boxes and captions on a picture."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from mmdet_diou.report import fonts

# Bright, and far enough apart to tell on a photograph.
_CLASS_COLOURS = (
    "#E6194B", "#3CB44B", "#4363D8", "#FFE119", "#F58231", "#911EB4", "#42D4F4", "#F032E6",
    "#BFEF45", "#469990", "#9A6324", "#DCBEFF", "#800000", "#AAFFC3", "#000075", "#FABED4",
)  # fmt: skip


def class_colour(index: int) -> str:
    """``#RRGGBB``; the same for a class in every picture."""
    return _CLASS_COLOURS[index % len(_CLASS_COLOURS)]


@functools.cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


def _legible_on(colour: str) -> str:
    return "black" if ImageColor.getcolor(colour, "L") > 140 else "white"  # type: ignore[operator]


def draw_boxes(
    rgb: NDArray[np.uint8], boxes: ArrayLike, captions: Sequence[str], colours: Sequence[str]
) -> Image.Image:
    """A copy of ``rgb`` with x1, y1, x2, y2 ``boxes``, later ones on top; a caption may be ""."""
    picture = Image.fromarray(rgb).convert("RGB")
    pen = ImageDraw.Draw(picture)
    longer = max(picture.size)
    line, font_size = max(1, round(longer / 350)), max(10, round(longer / 55))
    last_pixel = np.array(picture.size) - 1
    corners = np.sort(np.asarray(boxes, np.float64).reshape(-1, 2, 2), axis=1)
    starts = np.clip(corners[:, 0].round(), 0, last_pixel)
    ends = np.clip(corners[:, 1].round() - 1, starts, last_pixel)
    for start, end, colour in zip(starts.tolist(), ends.tolist(), colours, strict=True):
        pen.rectangle((*start, *end), outline=colour, width=line)
    # Captions come last, so that no line runs through one.
    for (x, y), caption, colour in zip(starts.tolist(), captions, colours, strict=True):
        if text := " ".join(caption.split()):
            font, text = _font(fonts.font_file(text), font_size), fonts.drawable(text)
            width, height = font.getlength(text) + 4, font.size + 3
            x = max(0, min(x, picture.width - width))
            y = y - height if y >= height else y
            pen.rectangle((x, y, x + width, y + height), fill=colour)
            pen.text((x + 2, y + height / 2), text, _legible_on(colour), font, anchor="lm")
    return picture
