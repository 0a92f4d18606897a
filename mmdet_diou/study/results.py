"""What a study's folder holds, summed up: the content of ``results.json``."""

import dataclasses
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import msgspec

from mmdet_diou.evaluation import statistics
from mmdet_diou.study import sweeps
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.plan import FORMAT_VERSION, PLAIN_NMS, Loss, Nms, Plan, Run

Record = dict[str, Any]

MAIN_FIGURES = ("AP", "AP50", "AP75")
SIZE_FIGURES = ("APs", "APm", "APl")


def figure_key(figure: str, overlap: str) -> str:
    """``AP75`` with IoU as the metric, and ``AP75_giou`` with GIoU."""
    return figure if overlap == "iou" else f"{figure}_{overlap}"


def collect(folder: StudyFolder, plan: Plan) -> Record:
    by_row = [(loss, nms, _records(folder, plan, loss, nms)) for loss, nms in plan.rows()]
    runs = [record for _, _, records in by_row for record in records]
    figures = [figure_key(figure, overlap) for overlap in plan.metrics for figure in MAIN_FIGURES]
    figures += [figure for figure in SIZE_FIGURES if runs and figure in runs[0]]
    unfinished = [
        {**_identity(run), "tuning": run.tuning, "cause": folder.read_failure(run)}
        for run in (*plan.weight_sweep, *plan.runs())
        if folder.missing(run, plan.variants(run))
    ]
    return {
        "format_version": FORMAT_VERSION,
        "study": plan.name,
        "command": plan.command,
        "data": plan.data,
        "protocol": runs[0]["protocol"] if runs else None,
        "plus_one": runs[0]["plus_one"] if runs else None,
        "baseline": plan.losses[0].name,
        "seeds": plan.seeds,
        "figures": figures,
        "verdict_on": figures[0],
        "runs": runs,
        "failed": [run for run in unfinished if run["cause"]],
        "pending": [run for run in unfinished if not run["cause"]],
        "summary": [_summary(loss, nms, records, figures) for loss, nms, records in by_row],
        "comparisons": compare(
            {(loss.name, nms.name): records for loss, nms, records in by_row},
            figures[0],
            len(plan.seeds),
        ),
        "weight_sweep": sweeps.weight_sweep(folder, plan),
        "nms_sweep": sweeps.nms_sweep(folder, plan),
        "published": msgspec.to_builtins(plan.published),
    }


def compare(rows: dict[tuple[str, str], list[Record]], figure: str, seeds: int) -> list[Record]:
    """Each row against the first, and each NMS variant against plain NMS on the same runs."""
    baseline, *others = rows
    pairs = [(row, baseline) for row in others]
    pairs += [
        ((loss, nms), (loss, PLAIN_NMS))
        for loss, nms in others
        if nms != PLAIN_NMS and loss != baseline[0]
    ]
    described, differences = [], []
    for row, reference in pairs:
        ours, theirs = ({run["seed"]: run[figure] for run in rows[key]} for key in (row, reference))
        shared = sorted(ours.keys() & theirs.keys())
        if not shared:
            continue
        difference = statistics.paired_difference(
            [ours[seed] for seed in shared], [theirs[seed] for seed in shared]
        )
        if len(shared) < seeds:
            # The seeds that survive are no fair sample, and early looks add false verdicts.
            difference = dataclasses.replace(difference, p_value=None)
        differences.append(difference)
        against = {"loss": reference[0], "nms": reference[1]}
        described.append({"loss": row[0], "nms": row[1], "against": against, "seeds": shared})
    return [
        {**description, **dataclasses.asdict(difference)}
        for description, difference in zip(
            described, statistics.judge(differences, len(pairs)), strict=True
        )
    ]


def _identity(run: Run) -> Record:
    return {"loss": run.loss.name, "weight": run.loss.weight, "seed": run.seed, "folder": run.key}


def _records(folder: StudyFolder, plan: Plan, loss: Loss, nms: Nms) -> list[Record]:
    records = []
    for run in (Run(loss, seed) for seed in plan.seeds):
        if result := folder.read_result(run, nms):
            scores = result.pop("scores")
            by_giou = {figure_key(key, "giou"): scores["giou"][key] for key in MAIN_FIGURES}
            records.append(
                {**_identity(run), "nms": nms.name, **scores["iou"], **by_giou, **result}
            )
    return records


def _summary(loss: Loss, nms: Nms, records: list[Record], figures: Sequence[str]) -> Record:
    summary: Record = {
        "loss": loss.name,
        "weight": loss.weight,
        "nms": nms.name,
        "seeds": [record["seed"] for record in records],
    }
    for figure in figures:
        scores = _defined([record[figure] for record in records])
        summary[figure] = statistics.mean_and_spread(scores) if scores else None
    first = records[0] if records else {"per_class": {}, "per_threshold": {}}
    summary["per_class_AP"] = {
        name: _mean([record["per_class"][name]["AP"] for record in records])
        for name in first["per_class"]
    }
    summary["per_threshold"] = {
        threshold: _mean([record["per_threshold"][threshold] for record in records])
        for threshold in first["per_threshold"]
    }
    return summary


def _defined(scores: Sequence[float | None]) -> list[float]:
    """A class or a size with no object has no score."""
    return [score for score in scores if score is not None]


def _mean(scores: Sequence[float | None]) -> float | None:
    defined = _defined(scores)
    return fmean(defined) if defined else None
