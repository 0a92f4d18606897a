"""What ties a score to the data that it came from."""

import hashlib
import os

from mmengine.config import Config

from mmdet_diou.config import binding

_FINGERPRINT_BYTES = 1 << 15


def data_fingerprint(cfg: Config) -> str:
    """Changes when the annotations or the images do, and not when their folder is moved."""
    digest = hashlib.sha256()
    for source in dict.fromkeys(binding.own_sources(cfg).values()):
        truth = source.load()
        digest.update(repr((truth.classes, truth.image_ids)).encode())
        for array in (truth.boxes, truth.labels, truth.image_indices, truth.ignored, truth.areas):
            digest.update(array.tobytes())
        for path in filter(None, truth.image_paths):
            # The size and the end stand for a file: COCO's images are 19 GB.
            with path.open("rb") as image:
                size = image.seek(0, os.SEEK_END)
                image.seek(max(0, size - _FINGERPRINT_BYTES))
                digest.update(b"%d %b" % (size, image.read()))
    return digest.hexdigest()
