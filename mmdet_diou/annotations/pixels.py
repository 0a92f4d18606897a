"""Images of more than 8 bits, brought to 8 by one scale for their whole set."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# The values that become black and white.
Levels = tuple[float, float]

# White in floating point, and on sensors of 8, 10, 12, 14 and 16 bits.
_WHITES = (1.0, 255.0, 1023.0, 4095.0, 16383.0, 65535.0)
# A dead or hot pixel does not set the scale.
_OUTLIERS = 1e-4


def is_deep(image: Image.Image) -> bool:
    """Ask before it is loaded: Pillow then keeps only the top 8 bits of 16-bit colour."""
    if image.mode[0] in "IF":
        return True
    tiles = getattr(image, "tile", None)
    if not tiles or image.format not in ("PNG", "TIFF", "PPM"):
        return False
    arguments = tiles[0][3]
    return ";16" in str(arguments) or (image.format == "PPM" and 65535 in tuple(arguments))


def deep_pixels(image: Image.Image, path: Path | str) -> NDArray:
    """Height × width for grey, or with a third axis of red, green and blue."""
    if image.mode[0] in "IF":
        return np.asarray(image)
    import cv2

    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if pixels is None or pixels.shape[1::-1] != image.size:
        raise ValueError("its kind of 16-bit colour is not read")
    return pixels[..., ::-1]


def value_range(pixels: NDArray) -> list[float]:
    values = pixels[np.isfinite(pixels)] if pixels.dtype.kind == "f" else pixels.ravel()
    if not values.size:
        return []
    cut = int(values.size * _OUTLIERS)
    low, high = np.partition(values, [cut, values.size - 1 - cut])[[cut, -1 - cut]].tolist()
    return [float(low), float(high)] if low < high else [float(values.min()), float(values.max())]


def levels_of(ranges: Iterable[list[float]]) -> Levels:
    """From 0 to the sensor's white; or just the values in use, if those are under half of that."""
    values = [value for own in ranges for value in own] or [0.0]
    low, high = min(values), max(values)
    white = next((white for white in _WHITES if high <= white), None)
    if white and low >= 0 and (low == high or high - low >= white / 2):
        return 0.0, white
    return low, high if high > low else low + 1 + abs(low)


def to_bytes(pixels: NDArray, levels: Levels) -> NDArray[np.uint8]:
    low, high = levels
    scaled = (pixels.astype(np.float64) - low) * (256 / (high - low))
    return np.nan_to_num(scaled, copy=False).clip(0, 255).astype(np.uint8)
