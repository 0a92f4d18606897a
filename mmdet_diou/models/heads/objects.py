"""The annotated objects of a whole batch as flat tensors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

# Overlaps are taken for this many (object, prior) pairs at a time, which bounds their memory.
_PAIRS_AT_ONCE = 1 << 23


class Objects(NamedTuple):
    """Boxes (G, 4) and the image of each (G,), in the order of their images."""

    boxes: Tensor
    images: Tensor

    @classmethod
    def of(cls, batch: Sequence[InstanceData | None] | None, device: torch.device) -> "Objects":
        """Flatten one ``InstanceData`` for each image; a missing one holds no object."""
        present = {
            image: get_box_tensor(instances.bboxes)
            for image, instances in enumerate(batch or ())
            if instances is not None and "bboxes" in instances
        }
        images = np.repeat(np.fromiter(present, np.int64), [len(b) for b in present.values()])
        boxes = torch.cat([torch.empty(0, 4, device=device), *present.values()])
        return cls(boxes.float(), torch.from_numpy(images).to(device, non_blocking=True))

    def chunks(self, num_priors: int) -> Iterator[tuple[int, "Objects"]]:
        """Runs of objects, each small enough to meet every prior at once, and where each starts."""
        step = max(_PAIRS_AT_ONCE // num_priors, 1)
        for start in range(0, len(self.boxes), step):
            yield start, Objects(*(field[start : start + step] for field in self))
