"""Generated detectors whose sources of noise can be set apart, for simulating studies.

A detector answers each object with one box and each image with one stray box. How far off, how
confident and whether present each is follows from Gaussian draws of unit variance. A draw is a
blend of one that all detectors share, one of the row's and one of the run's, so the blend changes
which detectors err alike and leaves their expected AP the same.
"""

from dataclasses import dataclass

import numpy as np

from mmdet_diou.annotations.forms import Annotations, Detections, box_areas

_BOX_ERROR = 0.07  # of a side
# AP moves in steps, so its noise grows only as about this root of the share that is drawn anew.
_SHARE_POWER = 3.6


@dataclass(frozen=True)
class Sources:
    seeds: float  # the standard deviation of the logarithm of a run's box error
    run_image: float  # the run's share of a draw's variance
    row_image: float  # the row's share
    class_shares: tuple[float, ...] = (0.5, 0.3, 0.2)


class World:
    """A test set, and any number of detectors' runs on it."""

    def __init__(self, seed, sources: Sources, images: int = 72) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._sources = sources
        owners = np.repeat(np.arange(images), rng.poisson(3, images) + 1)
        self._owners = np.r_[owners, np.arange(images)]
        count, self._objects = len(self._owners), len(owners)
        corners, sides = rng.uniform(0, 500, (count, 2)), rng.uniform(20, 130, (count, 2))
        self._boxes, self._sides = np.hstack([corners, corners + sides]), np.tile(sides, 2)
        classes = len(sources.class_shares)
        self._labels = rng.choice(classes, count, p=sources.class_shares)
        self.truth = Annotations(
            format="coco",
            classes=tuple(f"class{label}" for label in range(classes)),
            category_ids=tuple(range(1, classes + 1)),
            image_ids=tuple(range(1, images + 1)),
            image_paths=(None,) * images,
            image_sizes=np.full((images, 2), 640),
            boxes=self._boxes[: len(owners)],
            image_indices=owners,
            labels=self._labels[: len(owners)],
            ignored=np.zeros(len(owners), bool),
            areas=box_areas(self._boxes[: len(owners)]),
        )
        self._shared = self._draws()
        self._rows: dict[str, np.ndarray] = {}

    def _draws(self) -> np.ndarray:
        """Four edges, presence and confidence. The objects of an image go partly together."""
        of_image = self._rng.standard_normal((len(self.truth.image_ids), 6))[self._owners]
        return 0.6 * of_image + 0.8 * self._rng.standard_normal((len(self._owners), 6))

    def run(self, row: str, error: float = 1.0, noisiness: float = 1.0) -> Detections:
        """A new run of ``row``. ``error`` scales how far off its boxes are."""
        if row not in self._rows:
            self._rows[row] = self._draws()
        sources = self._sources
        of_run = min(sources.run_image * noisiness**_SHARE_POWER, 1 - sources.row_image)
        draws = (
            np.sqrt(max(1 - of_run - sources.row_image, 0)) * self._shared
            + np.sqrt(sources.row_image) * self._rows[row]
            + np.sqrt(of_run) * self._draws()
        )
        error *= _BOX_ERROR * np.exp(noisiness * sources.seeds * self._rng.standard_normal())
        boxes = self._boxes + error * self._sides * draws[:, :4]
        scores = draws[:, 5] + 2 * (np.arange(len(draws)) < self._objects)
        is_present = draws[:, 4] > -1.3
        return Detections(boxes, scores, self._owners, self._labels)[is_present]
