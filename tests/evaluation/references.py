"""Slow, plain evaluators that share no code with the package."""

import contextlib
import io
from fractions import Fraction

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

COCO_FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl")
COCO_FIGURES += ("AR1", "AR10", "AR100", "ARs", "ARm", "ARl")


def overlap(found, true, pixel=0, giou=False, crowd=False):
    def area(x1, y1, x2, y2):
        return max(x2 - x1 + pixel, 0) * max(y2 - y1 + pixel, 0)

    shared = area(*np.maximum(found, true)[:2], *np.minimum(found, true)[2:])
    hull = area(*np.minimum(found, true)[:2], *np.maximum(found, true)[2:])
    union = area(*found) if crowd else area(*found) + area(*true) - shared
    if not union:
        return 0.0
    return shared / union - ((hull - union) / hull if giou else 0)


def voc_ap(truth, found, label, threshold, eleven_point, pixel, giou):
    """The devkit's procedure, with exact recalls."""
    total = int(((truth.labels == label) & ~truth.ignored).sum())
    if not total:
        return np.nan
    taken, points, hits, tries = set(), [], 0, 0
    for row in sorted(np.flatnonzero(found.labels == label), key=lambda row: -found.scores[row]):
        own = (truth.labels == label) & (truth.image_indices == found.image_indices[row])
        overlaps = {
            n: overlap(found.boxes[row], truth.boxes[n], pixel, giou) for n in own.nonzero()[0]
        }
        best = max(overlaps, key=overlaps.get, default=None)
        if best is not None and overlaps[best] >= threshold:
            if truth.ignored[best]:
                continue
            hits += best not in taken
            taken.add(best)
        tries += 1
        points.append((Fraction(hits, total), hits / tries))
    levels = [Fraction(n, 10) for n in range(11)]
    levels = levels if eleven_point else [Fraction(n + 1, total) for n in range(total)]
    return np.mean([max((p for r, p in points if r >= level), default=0) for level in levels])


class _WithOurOverlap(COCOeval):
    pixel, giou = 0, False

    def computeIoU(self, image, category):
        def corners(item):
            x, y, width, height = item["bbox"]
            return np.array([x, y, x + width, y + height])

        found = sorted(self._dts[image, category], key=lambda item: -item["score"])
        true = self._gts[image, category]
        rows = [
            [overlap(corners(f), corners(t), self.pixel, self.giou, t["iscrowd"]) for t in true]
            for f in found[: self.params.maxDets[-1]]
        ]
        return np.array(rows) if found and true else []


def pycocotools_run(truth, found, pixel=0, giou=False, caps=(1, 10, 100)):
    """pycocotools itself; only for GIoU or the +1 pixel is its overlap replaced."""

    def items(form):
        return [
            {"image_id": truth.image_ids[image], "category_id": int(label) + 1}
            | {"bbox": [*box[:2], *(box[2:] - box[:2])]}
            for image, label, box in zip(form.image_indices, form.labels, form.boxes, strict=True)
        ]

    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": id_} for id_ in truth.image_ids],
        "categories": [{"id": label + 1} for label in range(len(truth.classes))],
        "annotations": [
            item | {"id": n + 1, "area": truth.areas[n], "iscrowd": int(truth.ignored[n])}
            for n, item in enumerate(items(truth))
        ],
    }
    results = [item | {"score": s} for item, s in zip(items(found), found.scores, strict=True)]
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
        run = (_WithOurOverlap if pixel or giou else COCOeval)(coco, coco.loadRes(results), "bbox")
        run.pixel, run.giou, run.params.maxDets = pixel, giou, list(caps)
        run.evaluate()
        run.accumulate()
        run.summarize()
    return run


def tidecv_costs(truth, found, threshold):
    """tidecv itself, with no cap and, as for AP, without the classes that have no object."""
    tidecv = pytest.importorskip("tidecv")

    def xywh(box):
        return [*box[:2], *(box[2:] - box[:2])]

    objects, detections = tidecv.Data("truth", max_dets=10**6), tidecv.Data("found")
    for image in range(len(truth.image_ids)):
        objects.add_image(image, str(image))
    columns = truth.image_indices, truth.labels, truth.boxes, truth.ignored
    for image, label, box, ignored in zip(*columns, strict=True):
        (objects.add_ignore_region if ignored else objects.add_ground_truth)(
            image, label, xywh(box)
        )
    for box, score, image, label in zip(*found.columns().values(), strict=True):
        detections.add_detection(image, label, score, xywh(box))
    run = tidecv.TIDE().evaluate(objects, detections, pos_threshold=threshold)
    scored = set(truth.labels[~truth.ignored])

    def mean_ap(data):
        kept = [own for label, own in data.objs.items() if label in scored and not own.is_empty()]
        return np.mean([own.get_ap() for own in kept]) / 100

    costs = {}
    for kind in tidecv.TIDE._error_types:
        fixed = run.fix_errors(lambda error, kind=kind: isinstance(error, kind))
        costs[kind.short_name.lower()] = max(mean_ap(fixed) - mean_ap(run.ap_data), 0)
    return costs
