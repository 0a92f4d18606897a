"""A row's part of ``results.json``: what it is, and its scores over seeds."""

from collections.abc import Sequence
from numbers import Real
from statistics import fmean
from typing import Any

import msgspec

from mmdet_diou.evaluation.statistics import mean_and_spread
from mmdet_diou.study.plan import Row, row_label

Record = dict[str, Any]


def identity(row: Row) -> Record:
    return {
        "row": row.name,
        "label": row.label,
        "loss": row.training.loss,
        "weight": row.training.weight,
        "nms": row.inference.nms,
        # As they are once stored, whether or not this plan was read from its file.
        **msgspec.json.decode(msgspec.json.encode({"varied": row.varied, "tuned": row.tuned})),
    }


def summary_of(row: Row, records: list[Record], figures: Sequence[str]) -> Record:
    summary: Record = {
        **identity(row),
        **{key: getattr(row, key) for key in ("tex", "loss_label", "loss_tex", "colour")},
        "seeds": [record["seed"] for record in records],
        "planned_seeds": row.seeds,
    }
    for figure in figures:
        scores = _defined([record.get(figure) for record in records])
        summary[figure] = mean_and_spread(scores) if scores else None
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


def curves(rows: Sequence[Row], summary: list[Record], figure: str) -> list[Record]:
    """For each varied key whose values are numbers, a line for each choice of all else."""
    lines: dict[str, Record] = {}
    for row, own in zip(rows, summary, strict=True):
        for key, value in row.varied.items():
            rest = {other: each for other, each in own["varied"].items() if other != key}
            label = row_label(row.loss_label, row.variant, rest.items())
            line = {
                "key": key,
                "label": label,
                "loss": own["loss"],
                "nms": own["nms"],
                "points": [],
            }
            score = own[figure] or {"mean": None, "std": None}
            lines.setdefault(repr([key, row.training.loss, label]), line)["points"].append(
                {"value": value, "row": row.name, **score}
            )
    return [
        {**line, "points": sorted(line["points"], key=lambda point: point["value"])}
        for line in lines.values()
        if len(line["points"]) > 1 and all(_is_number(p["value"]) for p in line["points"])
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _defined(scores: Sequence[float | None]) -> list[float]:
    """A class or a size with no object has no score."""
    return [score for score in scores if score is not None]


def _mean(scores: Sequence[float | None]) -> float | None:
    defined = _defined(scores)
    return fmean(defined) if defined else None
