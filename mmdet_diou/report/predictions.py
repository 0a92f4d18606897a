"""A run's boxes on the user's images: pictures, and COCO results with their image list."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from mmdet_diou.annotations import Annotations, Detections, write_coco_results
from mmdet_diou.annotations.images import ImageFile
from mmdet_diou.engine import device as devices
from mmdet_diou.engine.run_folder import find_checkpoint, new_folder
from mmdet_diou.errors import UserError
from mmdet_diou.files import atomic_writer, work_dirs, write_text
from mmdet_diou.report import nms_comparison
from mmdet_diou.report.drawing import class_colour, draw_boxes
from mmdet_diou.report.prediction_folder import (
    IMAGE_LIST,
    find_images,
    prediction_output,
    unread_photos,
)

if TYPE_CHECKING:
    from mmdet_diou.engine.predictor import Prediction, Predictor

PICTURES, COMPARISONS = "pictures", "nms_comparison"
RESULTS = "detections.json"
VARIANT_RESULTS = {"plain": "detections_plain_nms.json", "diou": "detections_diou_nms.json"}

# Enough to keep drawing through the next batch's forward pass. Each holds a whole image in memory.
_PICTURES_WAITING = 8


@dataclass(frozen=True)
class Predictions:
    """What :func:`predict` saved. Image indices refer to ``images`` and ``pictures``."""

    images: list[Path]
    pictures: list[str]  # each image's file name in the folders of pictures
    classes: tuple[str, ...]
    detections: Detections
    comparison: nms_comparison.NMSComparison | None
    skipped: list[Path]  # photos in the given folders whose format is not read
    folder: Path
    device: str


def predict(
    run: str | Path,
    images: Iterable[str | Path],
    out: str | Path | None = None,
    score_threshold: float = 0.3,
    compare_nms: bool = False,
    beta: float | None = None,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
    device: str = "auto",
) -> Predictions:
    """Detect objects in ``images``, which are files or folders, and save the outcome in ``out``.

    Args:
        out: by default a new ``work_dirs/predictions``.
        score_threshold: the lowest score that is drawn. The results file holds every detection.
        compare_nms: also draw plain NMS beside DIoU-NMS, and save the results of each.
        beta: of DIoU-NMS in that comparison.
        device: ``auto``, ``cpu``, ``cuda`` or ``mps``.
    """
    if not 0 <= score_threshold <= 1:
        raise UserError(f"The score threshold must be from 0 to 1, not {score_threshold}.")
    if beta is not None and not compare_nms:
        raise UserError("--beta sets the DIoU-NMS of --compare-nms, so add that option.")
    find_checkpoint(run)
    devices.check_name(device)
    given = [
        Path(path).expanduser() for path in ([images] if isinstance(images, str | Path) else images)
    ]
    place = None if out is None else Path(out).expanduser()
    named = find_images(given, place)
    with ThreadPoolExecutor() as pool:
        files = list(pool.map(lambda path: ImageFile.open(path, decode=True), named))
    pictures = list(named.values())

    # Only now, so that a mistyped path is reported without the wait for torch.
    from mmdet_diou.engine.predictor import Predictor

    predictor = Predictor(run, device)
    variants = predictor.plain_and_diou_nms(beta) if compare_nms else {}
    subfolders = [PICTURES, COMPARISONS] if variants else [PICTURES]
    outputs = [IMAGE_LIST, RESULTS, *(VARIANT_RESULTS[name] for name in variants)]
    outputs += [f"{subfolder}/{name}" for subfolder in subfolders for name in pictures]
    truth = _unlabelled(files, predictor)
    folder = place or new_folder(work_dirs(*given), "predictions")

    def save_pictures(one: "Prediction") -> None:
        name = pictures[one.index]
        _save(_draw(one, predictor.classes, score_threshold), folder / PICTURES / name)
        if compared := variants.get("diou"):
            titles = ("Plain NMS", f"DIoU-NMS, beta {compared['beta']:g}")
            both = nms_comparison.compare_nms(**one.variants, score_threshold=score_threshold)
            drawn = both.draw(one.rgb, one.index, predictor.classes, titles)
            _save(Image.fromarray(drawn), folder / COMPARISONS / name)

    with prediction_output(folder, outputs, predictor.data) as guard:
        guard.clear()
        info = {"run": str(run), "nms_compared": variants}
        # In ASCII, since pycocotools opens it in the locale's encoding.
        write_text(folder / IMAGE_LIST, json.dumps(_image_list(truth, pictures, info), indent=2))
        own_parts, variant_parts = [], []
        for one in _handled_in_background(save_pictures, predictor.predict(files, variants)):
            own_parts.append(one.found)
            variant_parts.append(one.variants)
            on_progress(one.index + 1, len(files))

        found = Detections.merge(own_parts)
        write_coco_results(folder / RESULTS, found, truth)
        sides = {name: Detections.merge(part[name] for part in variant_parts) for name in variants}
        for name, side in sides.items():
            write_coco_results(folder / VARIANT_RESULTS[name], side, truth)
    comparison = (
        nms_comparison.compare_nms(**sides, score_threshold=score_threshold) if sides else None
    )
    about = unread_photos(given), folder, devices.describe(predictor.device)
    return Predictions(list(named), pictures, predictor.classes, found, comparison, *about)


def _handled_in_background(
    handle: Callable[["Prediction"], None], predictions: Iterable["Prediction"]
) -> Iterator["Prediction"]:
    """Passes ``predictions`` on, while one thread handles each. Its errors are raised here."""
    waiting: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as pool:
        for one in predictions:
            waiting.append(pool.submit(handle, one))
            if len(waiting) > _PICTURES_WAITING:
                waiting.popleft().result()
            yield one
        for pending in waiting:
            pending.result()


def _draw(one: "Prediction", classes: Sequence[str], score_threshold: float) -> Image.Image:
    found = one.found
    rows = np.flatnonzero(found.scores >= score_threshold)
    rows = rows[np.argsort(found.scores[rows])]  # the best on top
    return draw_boxes(
        one.rgb,
        found.boxes[rows],
        [f"{classes[found.labels[row]]} {found.scores[row]:.2f}" for row in rows],
        [class_colour(label) for label in found.labels[rows]],
    )


def _save(picture: Image.Image, path: Path) -> None:
    with atomic_writer(path) as stream:
        # Subsampling the colours would smear thin lines.
        picture.save(stream, "JPEG", quality=90, subsampling=0)


def _unlabelled(files: Sequence[ImageFile], predictor: "Predictor") -> Annotations:
    none = np.zeros(0, np.int64)
    return Annotations(
        format="coco",
        classes=predictor.classes,
        category_ids=predictor.category_ids,
        image_ids=tuple(range(1, len(files) + 1)),
        image_paths=tuple(file.path.absolute() for file in files),
        image_sizes=np.array([(file.width, file.height) for file in files]),
        boxes=np.zeros((0, 4)),
        image_indices=none,
        labels=none,
        ignored=np.zeros(0, np.bool_),
        areas=np.zeros(0),
    )


def _image_list(truth: Annotations, pictures: Sequence[str], info: Any) -> dict[str, Any]:
    """A COCO annotation file with no annotation, to which the results' ids refer."""
    rows = zip(
        truth.image_ids, truth.image_paths, truth.image_sizes.tolist(), pictures, strict=True
    )
    return {
        "info": info,
        "categories": [
            {"id": id, "name": name}
            for id, name in zip(truth.category_ids, truth.classes, strict=True)
        ],
        "images": [
            {
                "id": id,
                "file_name": str(path),
                "width": width,
                "height": height,
                "picture": f"{PICTURES}/{picture}",
            }
            for id, path, (width, height), picture in rows
        ],
        "annotations": [],
    }
