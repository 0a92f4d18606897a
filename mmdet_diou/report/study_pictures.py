"""The pictures of a study's page, drawn from saved detections and encoded as JPEG."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from mmdet_diou.annotations.forms import Detections
from mmdet_diou.annotations.images import ImageFile, examine_images
from mmdet_diou.errors import UserError
from mmdet_diou.report.drawing import class_colour, draw_boxes
from mmdet_diou.report.nms_comparison import NMSComparison, compare_nms
from mmdet_diou.study.results import Study

SCORE_THRESHOLD = 0.3
_IMAGES = 3
_PANEL_SIZE = 540
_PAIR_SIZE = 1300
_MOST_CAPTIONS = 8

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Scene:
    """One image's captioned panels, or why it could not be read."""

    name: str
    panels: list[tuple[str, bytes]] = field(default_factory=list)
    problem: str = ""


@dataclass(frozen=True)
class LossGallery:
    seed: int
    scenes: list[Scene]
    colours: dict[str, str]  # of the classes in these images


@dataclass(frozen=True)
class NmsGallery:
    label: str
    seed: int
    comparison: NMSComparison
    scenes: list[Scene]


class Pictures:
    def __init__(self, study: Study) -> None:
        self._study, self._truth = study, (truth := study.truth)
        rows = study.plan.trained_rows
        self._done = [(row, run.seed) for row in rows for run in study.finished(row)]
        # All of them, since the others decide how a photo with an EXIF rotation is turned.
        self._files = examine_images(truth) if self._done else []

    def losses_side_by_side(self) -> LossGallery | None:
        """The images are chosen without a look at any loss's boxes, so that none is flattered."""
        truth = self._truth
        with_objects = np.unique(truth.image_indices)
        if not self._done or not len(with_objects):
            return None
        seeds = [seed for _, seed in self._done]
        seed = max(seeds, key=seeds.count)
        objects = Detections(
            truth.boxes, np.ones(len(truth.boxes)), truth.image_indices, truth.labels
        )
        sources = [("Ground truth", objects)] + [
            (row.label, self._study.detections(row.name, seed))
            for row, own_seed in self._done
            if own_seed == seed
        ]

        def panels(rgb: Pixels, index: int) -> list[tuple[str, bytes]]:
            scale = _PANEL_SIZE / max(rgb.shape[:2])
            size = (max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale)))
            small = np.asarray(Image.fromarray(rgb).resize(size))
            return [
                _panel(name, small, scale, found, index, truth.classes, found is not objects)
                for name, found in sources
            ]

        places = ((np.arange(_IMAGES) + 0.5) * len(with_objects) / _IMAGES).astype(int)
        chosen = np.unique(with_objects[places])
        labels = np.unique(
            np.concatenate([found.labels[_drawn(found, chosen)] for _, found in sources])
        )
        colours = {truth.classes[label]: class_colour(label) for label in labels}
        return LossGallery(seed, self._scenes(chosen, panels), colours)

    def nms_side_by_side(self) -> NmsGallery | None:
        study = self._study
        pairs = [
            (plain, row, run.seed)
            for row in study.plan.rows
            if row.variant == "diou"
            for plain in [study.plan.first_with_weights_of(row)]
            for run in study.finished(row)
            if plain.inference.nms == "plain" and run in study.finished(plain)
        ]
        if not pairs:
            return None
        plain, diou, seed = pairs[0]
        comparison = compare_nms(
            study.detections(plain.name, seed),
            study.detections(diou.name, seed),
            score_threshold=SCORE_THRESHOLD,
        )

        def panels(rgb: Pixels, index: int) -> list[tuple[str, bytes]]:
            pair = Image.fromarray(comparison.draw(rgb, index, self._truth.classes))
            pair.thumbnail((_PAIR_SIZE, _PAIR_SIZE))
            return [("plain NMS beside DIoU-NMS", _jpeg(pair))]

        scenes = self._scenes(comparison.most_telling_images(_IMAGES), panels)
        return NmsGallery(plain.label, seed, comparison, scenes) if scenes else None

    def _scenes(
        self, indices: Iterable[int], panels: Callable[[Pixels, int], list[tuple[str, bytes]]]
    ) -> list[Scene]:
        scenes = []
        for index in indices:
            file, name = self._files[index], self._truth.image_names[index]
            try:
                if not isinstance(file, ImageFile):
                    raise UserError(file)
                scenes.append(Scene(name, panels(file.read(), index)))
            except UserError:
                path = self._truth.image_paths[index]
                cure = "If the data has moved, run `mmdet-diou ablate` with its new --data."
                scenes.append(Scene(name, problem=f"{path} is gone or has changed. {cure}"))
        return scenes


def _drawn(found: Detections, images: ArrayLike) -> NDArray[np.intp]:
    return np.flatnonzero(np.isin(found.image_indices, images) & (found.scores >= SCORE_THRESHOLD))


def _panel(
    name: str,
    rgb: Pixels,
    scale: float,
    found: Detections,
    index: int,
    classes: Sequence[str],
    with_scores: bool,
) -> tuple[str, bytes]:
    rows = _drawn(found, index)
    rows = rows[np.argsort(found.scores[rows], kind="stable")]
    captions = [
        classes[found.labels[row]] + (f" {found.scores[row]:.2f}" if with_scores else "")
        for row in rows
    ]
    picture = draw_boxes(
        rgb,
        found.boxes[rows] * scale,
        # In a crowd, captions would hide the boxes.
        captions if len(rows) <= _MOST_CAPTIONS else [""] * len(rows),
        [class_colour(label) for label in found.labels[rows]],
    )
    return f"{name}: {len(rows)} box{'' if len(rows) == 1 else 'es'}", _jpeg(picture)


def _jpeg(picture: Image.Image) -> bytes:
    stream = io.BytesIO()
    # Full colour resolution, or thin coloured lines fade.
    picture.save(stream, "JPEG", quality=75, subsampling=0)
    return stream.getvalue()
