"""A generated VOC data set of coloured shapes, for the demo and for tests."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("ellipse", "rectangle", "triangle")
SIZE = (128, 96)

_OBJECT = (
    "<object><name>{}</name><difficult>0</difficult><bndbox>"
    "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


def _scene(rng: np.random.Generator) -> tuple[Image.Image, str]:
    """One image, and the XML of its objects."""
    image = Image.fromarray(rng.integers(20, 70, (*SIZE[::-1], 3), dtype=np.uint8))
    draw = ImageDraw.Draw(image)
    objects = ""
    for _ in range(rng.integers(1, 4)):
        sides = rng.integers(16, 44, 2)
        x1, y1 = rng.integers(0, SIZE - sides).tolist()
        x2, y2 = np.add((x1, y1), sides - 1).tolist()  # the last pixel, as both PIL and VOC have it
        label = rng.integers(len(CLASSES))
        # A colour for each class leaves a short run time to learn where the boxes are. It is not
        # the colour in which that class's boxes are drawn.
        colour = tuple(
            (rng.integers(40, 100, 3) + 150 * (np.arange(3) == (label + 1) % 3)).tolist()
        )
        name = CLASSES[label]
        if name == "triangle":
            draw.polygon([(x1, y2), (x2, y2), ((x1 + x2) // 2, y1)], fill=colour)
        else:
            getattr(draw, name)((x1, y1, x2, y2), fill=colour)
        objects += _OBJECT.format(name, x1 + 1, y1 + 1, x2 + 1, y2 + 1)
    return image, objects


def generate(folder: Path, train: int = 192, test: int = 64, seed: int = 0) -> Path:
    """Write that many images to ``folder``, the same bytes for the same arguments."""
    rng = np.random.default_rng(seed)
    images, annotations, lists = (
        Path(folder, name) for name in ("JPEGImages", "Annotations", "ImageSets/Main")
    )
    for subfolder in (images, annotations, lists):
        subfolder.mkdir(parents=True, exist_ok=True)
    size = "<size><width>{}</width><height>{}</height></size>".format(*SIZE)
    for split, count in (("train", train), ("test", test)):
        ids = [f"{split}_{index:04}" for index in range(count)]
        for image_id in ids:
            image, objects = _scene(rng)
            image.save(images / f"{image_id}.jpg", quality=95)
            (annotations / f"{image_id}.xml").write_text(
                f"<annotation><filename>{image_id}.jpg</filename>{size}{objects}</annotation>\n"
            )
        (lists / f"{split}.txt").write_text("".join(f"{image_id}\n" for image_id in ids))
    return Path(folder)
