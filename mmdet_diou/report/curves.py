"""Precision-recall curves, and AP against the threshold."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from mmdet_diou.evaluation import Scores
from mmdet_diou.evaluation.protocols import (
    AT_50,
    AT_75,
    CURVE_RECALLS,
    OVERLAPS,
    THRESHOLDS,
    describe_protocol,
)
from mmdet_diou.report.drawing import class_colour
from mmdet_diou.report.figures import png_figure
from mmdet_diou.report.fonts import drawable, families

_PANELS = {"0.50": AT_50, "0.75": AT_75}
_NAMED_CLASSES = 20


def plot_curves(scores: Scores, path: Path) -> None:
    """Every class is drawn; of more than twenty, those with the lowest AP are named."""
    ap = scores.ap[:, 0]
    scored = np.flatnonzero(~np.isnan(ap[:, 0]))
    named = sorted(scored[np.argsort(ap[scored].mean(axis=1), kind="stable")[:_NAMED_CLASSES]])
    overlap = OVERLAPS[scores.overlap]
    with png_figure(path, 14, 4.8) as figure:
        *panels, by_threshold = figure.subplots(1, 3, sharey=True)

        def draw(labels: list[int], **style: Any) -> Line2D:
            for axes, step in zip(panels, _PANELS.values(), strict=True):
                axes.plot(CURVE_RECALLS, scores.precision[labels, step].mean(axis=0), **style)
            return by_threshold.plot(THRESHOLDS, ap[labels].mean(axis=0), **style)[0]

        for label in np.setdiff1d(scored, named):
            draw([label], color="#D8D8D8", linewidth=0.7)
        lines = [
            draw([label], color=class_colour(n), linewidth=1.1, linestyle="-" if n < 16 else "--")
            for n, label in enumerate(named)
        ]
        mean = draw(list(scored), color="black", linewidth=2.6)
        names = [f"{drawable(scores.classes[n][:30])}  {100 * ap[n].mean():.1f}" for n in named]
        figure.legend(
            [mean, *lines],
            [f"mean  {100 * ap[scored].mean():.1f}", *names],
            loc="outside right center",
            title="AP" if len(named) == len(scored) else f"AP, lowest {len(named)} classes",
            prop={"family": families(names), "size": 8},
        )
        for axes, threshold in zip(panels, _PANELS, strict=True):
            title = f"Precision and recall at {overlap} {threshold}"
            axes.set(title=title, xlabel="recall", xlim=(0, 1), ylim=(0, 1.02))
        panels[0].set_ylabel("interpolated precision")
        by_threshold.set(title="AP at each threshold", xlabel=f"{overlap} threshold", ylabel="AP")
        by_threshold.set_xticks(THRESHOLDS, [f"{value:.2f}" for value in THRESHOLDS], fontsize=8)
        protocol = describe_protocol(scores.protocol, scores.overlap, scores.plus_one)
        title = drawable(f"Split {scores.split}: {protocol}")
        figure.suptitle(title, family=families([title]))
