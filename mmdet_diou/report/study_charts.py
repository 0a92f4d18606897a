"""The charts of a study's page, as SVG."""

import io
import itertools
from collections.abc import Callable, Sequence
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from mmdet_diou.evaluation.statistics import BETTER, WORSE
from mmdet_diou.report.figures import styled_figure
from mmdet_diou.report.palette import LOSS_COLOURS
from mmdet_diou.report.study_tables import comparison_label, figure_label, row_label
from mmdet_diou.study.plan import PLAIN_NMS
from mmdet_diou.study.results import Record

History = Sequence[dict[str, float]]

_WIDTH, _HEIGHT = 5.0, 3.4
_OWN_LOSS_COLOURS = ("#56B4E9", "#000000", "#882255", "#999933", "#332288", "#44AA99")


class Charts:
    """Each method returns an SVG document."""

    def __init__(self, results: Record) -> None:
        self._results = results
        losses = (row["loss"] for row in (*results["summary"], *results["weight_sweep"]))
        own = [name for name in dict.fromkeys(losses) if name not in LOSS_COLOURS]
        self.colours = LOSS_COLOURS | dict(zip(own, itertools.cycle(_OWN_LOSS_COLOURS)))

    def intervals(self) -> str:
        comparisons, key = self._results["comparisons"], self._results["verdict_on"]

        def draw(axes: Axes) -> None:
            axes.axvline(0, color="black", linewidth=1)
            for place, comparison in enumerate(comparisons):
                colour = self.colours[comparison["loss"]]
                if comparison["interval"]:
                    ends = [100 * end for end in comparison["interval"]]
                    axes.plot(ends, [place, place], "|-", color=colour, markersize=8)
                fill = colour if comparison["verdict"] in (BETTER, WORSE) else "white"
                axes.plot(100 * comparison["mean"], place, "o", color=colour, mfc=fill, ms=8)
            axes.set_yticks(range(len(comparisons)), map(comparison_label, comparisons))
            axes.set_ylim(len(comparisons) - 0.5, -0.5)
            axes.set_xlabel(f"Difference in {figure_label(key)} (points)")

        return _svg(draw, height=0.8 + 0.36 * len(comparisons))

    def by_threshold(self) -> str:
        lines = [
            (row, [float(key) for key in row["per_threshold"]], row["per_threshold"].values())
            for row in self._results["summary"]
            if row["per_threshold"]
        ]
        return _svg(lambda axes: self._lines(axes, lines, "IoU threshold", "AP (%)"))

    def by_epoch(self, histories: dict[str, list[History]]) -> str:
        """``histories`` holds, for each row, the scored epochs of each of its finished runs."""
        rows = {row["row"]: row for row in self._results["summary"]}
        lines = [
            (
                rows[name],
                [entry["epoch"] for entry in runs[0]],
                [fmean(entry["AP"] for entry in epoch) for epoch in zip(*runs, strict=False)],
            )
            for name, runs in histories.items()
        ]

        def draw(axes: Axes) -> None:
            self._lines(axes, lines, "Epoch", "AP (%)")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

        return _svg(draw)

    def weight_sweep(self) -> str:
        points = self._results["weight_sweep"]

        def draw(axes: Axes) -> None:
            self._lines(axes, _grouped(points, "weight"), "Loss weight", "Validation AP (%)")
            weights = sorted({point["weight"] for point in points})
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
            axes.set_xticks(weights, [f"{weight:g}" for weight in weights])

        return _svg(draw)

    def nms_sweep(self) -> str:
        lines = _grouped(self._results["nms_sweep"], "iou_threshold")
        return _svg(lambda axes: self._lines(axes, lines, "NMS threshold", "AP (%)"))

    def _lines(self, axes: Axes, lines: Sequence[tuple], x_label: str, y_label: str) -> None:
        """A colour for each loss, and dashes for each NMS other than plain."""
        dashes = itertools.cycle(["--", ":", "-."])
        handles = [
            axes.plot(
                xs,
                [float("nan") if score is None else 100 * score for score in scores],
                linestyle="-" if row.get("nms", PLAIN_NMS) == PLAIN_NMS else next(dashes),
                marker="o" if len(xs) <= 20 else "",
                color=self.colours[row["loss"]],
            )[0]
            for row, xs, scores in lines
        ]
        axes.legend(handles, [row_label(row) for row, _, _ in lines])
        axes.set(xlabel=x_label, ylabel=y_label)


def _grouped(points: Sequence[Record], x_key: str) -> list[tuple]:
    groups: dict[str, list[Record]] = {}
    for point in points:
        groups.setdefault(row_label(point), []).append(point)
    return [
        (group[0], [point[x_key] for point in group], [point["AP"] for point in group])
        for group in groups.values()
    ]


def _svg(draw: Callable[[Axes], None], height: float = _HEIGHT) -> str:
    with styled_figure(_WIDTH, height) as figure:
        draw(figure.subplots())
        stream = io.StringIO()
        figure.savefig(stream, format="svg", metadata={"Date": None})
    return stream.getvalue()
