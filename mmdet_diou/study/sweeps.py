"""What the sweeps of loss weight and of NMS threshold found."""

from statistics import fmean
from typing import Any

from msgspec.structs import replace

from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.plan import Nms, Plan, Run


def weight_sweep(folder: StudyFolder, plan: Plan) -> list[dict[str, Any]]:
    """For each loss and weight, the mean scores on the validation data."""
    groups: dict[tuple[str, float], list[Run]] = {}
    for run in plan.weight_sweep:
        groups.setdefault((run.loss.name, run.loss.weight), []).append(run)
    return [
        {"loss": loss, "weight": weight, **_means(folder, plan, runs, plan.plain_nms)}
        for (loss, weight), runs in groups.items()
    ]


def with_best_weights(folder: StudyFolder, plan: Plan) -> Plan:
    """By validation AP. A weight at which any seed failed is never chosen."""
    scored = [point for point in weight_sweep(folder, plan) if point["AP"] is not None]
    # The last of each loss wins: the highest AP, and of equals the smallest weight.
    scored.sort(key=lambda point: (point["AP"], -point["weight"]))
    best = {point["loss"]: point["weight"] for point in scored}
    losses = [loss.weighted(best.get(loss.name, loss.weight)) for loss in plan.losses]
    return replace(plan, losses=losses)


def nms_sweep(folder: StudyFolder, plan: Plan) -> list[dict[str, Any]]:
    """For plain NMS and DIoU-NMS at each threshold, the mean scores on the reported split."""
    loss = plan.swept_loss
    runs = [Run(loss, seed) for seed in plan.seeds]
    return [
        {
            "loss": loss.name,
            "nms": nms.name,
            "iou_threshold": nms.config["iou_threshold"],
            **_means(folder, plan, runs, nms),
        }
        for nms in plan.nms_sweep
    ]


def _means(folder: StudyFolder, plan: Plan, runs: list[Run], nms: Nms) -> dict[str, Any]:
    """``None`` unless every run has a score, so that all points rest on the same seeds."""
    results = [folder.read_result(run, nms) for run in runs]
    scores = [result["scores"][plan.metrics[0]] for result in results if result]
    means = {
        key: fmean(score[key] for score in scores) if len(scores) == len(runs) else None
        for key in ("AP", "AP50", "AP75")
    }
    return {"seeds": [run.seed for run in runs], **means}
