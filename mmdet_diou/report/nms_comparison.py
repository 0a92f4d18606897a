"""Plain NMS beside DIoU-NMS on one image, with the boxes that only one of them keeps marked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from mmdet_diou.annotations.forms import Detections
from mmdet_diou.report.drawing import draw_boxes
from mmdet_diou.report.palette import LOSS_COLOURS

SHARED_COLOUR = "#444444"
PLAIN_ONLY_COLOUR = LOSS_COLOURS["iou"]
DIOU_ONLY_COLOUR = LOSS_COLOURS["diou"]

# Narrower images are enlarged, so that the heading and the captions can be read.
_MIN_PANEL_WIDTH = 480


@dataclass(frozen=True)
class Kept:
    """The boxes that one NMS keeps, and which of them the other does not."""

    detections: Detections
    alone: NDArray[np.bool_]  # (D,)


@dataclass(frozen=True)
class NMSComparison:
    """Two NMS results of one forward pass. Make it with :func:`compare_nms`."""

    plain: Kept
    diou: Kept

    def most_telling_images(self, count: int) -> list[int]:
        """Up to ``count`` image indices: most differences first, then the most crowded.

        An image with no box is never chosen.
        """
        sides = (self.plain, self.diou)
        images, place, boxes = np.unique(
            np.concatenate([side.detections.image_indices for side in sides]),
            return_inverse=True,
            return_counts=True,
        )
        differences = np.bincount(place, np.concatenate([side.alone for side in sides]))
        return images[np.lexsort((-boxes, -differences))][:count].tolist()

    def draw(
        self,
        rgb: NDArray[np.uint8],
        image_index: int,
        classes: Sequence[str],
        titles: tuple[str, str] = ("Plain NMS", "DIoU-NMS"),
    ) -> NDArray[np.uint8]:
        """One RGB picture: the image twice, each under a heading that counts its boxes.

        Boxes that both keep are grey. The others are coloured, and captioned with class and score.
        """
        rgb = rgb // 3 * 2 + 85  # paler, so that the lines show on dark and light images alike
        left = _panel(rgb, self.plain, image_index, classes, titles[0], PLAIN_ONLY_COLOUR)
        right = _panel(rgb, self.diou, image_index, classes, titles[1], DIOU_ONLY_COLOUR)
        gap = np.full((len(left), left.shape[1] // 60, 3), 255, np.uint8)
        return np.hstack([left, gap, right])


def compare_nms(plain: Detections, diou: Detections, score_threshold: float = 0.3) -> NMSComparison:
    """Which boxes with a score of at least ``score_threshold`` only one of the two keeps.

    Both must come from one forward pass, since a box counts as shared only where its image,
    class and coordinates are equal.
    """
    plain, diou = (found[found.scores >= score_threshold] for found in (plain, diou))
    plain_keys, diou_keys = _identities(plain), _identities(diou)
    return NMSComparison(
        plain=Kept(plain, ~np.isin(plain_keys, diou_keys)),
        diou=Kept(diou, ~np.isin(diou_keys, plain_keys)),
    )


def _identities(found: Detections) -> NDArray[np.void]:
    """Image, class and box as one opaque value a row, which numpy's set functions can compare."""
    rows = np.column_stack([found.image_indices, found.labels, found.boxes])
    rows = np.ascontiguousarray(rows, np.float64)
    return rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()


def _panel(
    rgb: NDArray[np.uint8],
    kept: Kept,
    image_index: int,
    classes: Sequence[str],
    title: str,
    colour: str,
) -> NDArray[np.uint8]:
    found = kept.detections
    rows = np.flatnonzero(found.image_indices == image_index)
    # Marked boxes are drawn last, so that nothing hides them.
    rows = rows[np.argsort(kept.alone[rows], kind="stable")]
    alone = kept.alone[rows]

    zoom = -(-_MIN_PANEL_WIDTH // max(rgb.shape[:2]))
    picture = draw_boxes(
        rgb.repeat(zoom, axis=0).repeat(zoom, axis=1),
        found.boxes[rows] * zoom,
        [
            f"{classes[found.labels[row]]} {found.scores[row]:.2f}" if kept.alone[row] else ""
            for row in rows
        ],
        [colour if marked else SHARED_COLOUR for marked in alone],
    )
    text = f"{title}: {len(rows)} kept, {alone.sum()} only here"
    return np.vstack([_heading(text, picture.width, colour), np.asarray(picture)])


def _heading(text: str, width: int, colour: str) -> NDArray[np.uint8]:
    """A white strip with ``text``, followed by a swatch of the colour that it speaks of."""
    size = max(width // 28, 4)
    strip = Image.new("RGB", (width, size * 2), "white")
    pen, font = ImageDraw.Draw(strip), ImageFont.load_default(size)
    pen.text((size // 2, size), text, fill="black", font=font, anchor="lm")
    left = size + pen.textlength(text, font)
    pen.rectangle((left, size // 2, left + size, size * 3 // 2), fill=colour)
    return np.asarray(strip)
