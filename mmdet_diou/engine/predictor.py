"""A trained run's detections on image files that have no labels."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.structures import InstanceData
from numpy.typing import NDArray

from mmdet_diou.annotations import Detections
from mmdet_diou.annotations.images import ImageFile
from mmdet_diou.config import edit
from mmdet_diou.datasets.metrics import from_instances
from mmdet_diou.engine import device as devices
from mmdet_diou.engine import inference
from mmdet_diou.engine.inference import NmsConfigs
from mmdet_diou.engine.scoring import data_places
from mmdet_diou.errors import UserError
from mmdet_diou.ops.suppression import check_options

# The authors' code has 0.6 for YOLOv3, and the paper's 1 for the other detectors.
_AUTHORS_BETA = {"YOLOV3": 0.6}


class Prediction(NamedTuple):
    """One image. Boxes are in its pixels, and every image index is ``index``."""

    index: int  # type: ignore[assignment]
    rgb: NDArray[np.uint8]
    found: Detections  # under the run's own NMS
    variants: dict[str, Detections]


@dataclass(frozen=True)
class _Decoded(ImageFile):
    """Lets the test pipeline and the drawing share one decoding."""

    rgb: Any = field(default=None, compare=False, repr=False)

    def read(self) -> NDArray[np.uint8]:
        return self.rgb


class Predictor:
    """The model of a run, from its folder or from a checkpoint in it."""

    def __init__(self, run: str | Path, device: str | None = None) -> None:
        self.device = devices.choose(device)
        self._model, self._cfg = inference.load_run(run, self.device)
        self.data = data_places(self._cfg)
        meta: Any = self._model.dataset_meta
        if not meta.get("classes"):
            raise UserError(f"{run} names no classes: use a run that `mmdet-diou train` wrote.")
        self.classes: tuple[str, ...] = tuple(meta["classes"])
        self._levels = tuple(meta["levels"]) if meta.get("levels") else None
        self.category_ids = tuple(meta.get("category_ids") or range(1, len(self.classes) + 1))

    def plain_and_diou_nms(self, beta: float | None = None) -> NmsConfigs:
        """Greedy NMS by IoU and by DIoU, both at the run's threshold.

        ``beta`` is by default the run's own or, where it has none, the authors' for the detector.
        """
        own = (edit.nms_settings(self._cfg) or {}).get("nms") or {}
        if "iou_threshold" not in own:
            raise UserError("This run's model has no NMS threshold, so leave --compare-nms out.")
        if beta is None and own.get("type") == "mmdet_diou.DIoUNMS":
            beta = own.get("beta", 1.0)
        elif beta is None:
            beta = _AUTHORS_BETA.get(self._cfg.model.type, 1.0)
        check_options(own["iou_threshold"], "diou", beta)
        shared = {key: own[key] for key in ("iou_threshold", "class_agnostic") if key in own}
        return {
            "plain": {"type": "mmdet_diou.NMS", **shared},
            "diou": {"type": "mmdet_diou.DIoUNMS", **shared, "beta": beta},
        }

    def predict(
        self, images: Sequence[ImageFile], nms_variants: NmsConfigs | None = None
    ) -> Iterator[Prediction]:
        """Each image in turn, one batch in memory at a time. The variants share a forward pass."""
        size = self._cfg.test_dataloader.get("batch_size", 1)
        with ThreadPoolExecutor(size) as pool:
            for start in range(0, len(images), size):
                decoded = list(pool.map(self._decode, images[start : start + size]))
                own, variants = self._forward(decoded, nms_variants or {})
                for place, image in enumerate(decoded):
                    index = start + place
                    others = {name: from_instances(v[place], index) for name, v in variants.items()}
                    yield Prediction(index, image.rgb, from_instances(own[place], index), others)

    def _forward(
        self, images: Sequence[ImageFile], nms_variants: NmsConfigs
    ) -> tuple[list[InstanceData], dict[str, list[InstanceData]]]:
        batch = inference.image_batch(self._cfg, images)
        found = inference.predict_variants(self._model, batch, {**nms_variants, "": None})
        return found.pop(""), found

    def _decode(self, image: ImageFile) -> _Decoded:
        if image.levels and self._levels:  # more than 8 bits: scale it as in training
            image = ImageFile.open(image.path, levels=self._levels)
        return _Decoded(**vars(image), rgb=image.read())
