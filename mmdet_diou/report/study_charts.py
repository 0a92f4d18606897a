"""The charts of a study: SVG for its page, and PDF for a paper."""

import io
import itertools
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from mmdet_diou.evaluation.statistics import BETTER, WORSE
from mmdet_diou.report import fonts
from mmdet_diou.report.figures import styled_figure
from mmdet_diou.report.palette import SPARE_COLOURS
from mmdet_diou.report.study_tables import comparison_label, figure_label
from mmdet_diou.study.results import Record

History = Sequence[dict[str, float]]

# A number follows where there can be several.
CHART_NAMES = (
    "intervals",
    "localisation",
    "by_threshold",
    "by_epoch",
    "varied",
    "tuned",
    "nms_sweep",
)

_WIDTH, _HEIGHT = 5.0, 3.4
_DASHES = ("-", "--", ":", "-.")
_MOST_LEGEND_ROWS = 7


class Chart(NamedTuple):
    caption: str
    svg: bytes
    pdf: bytes


class _Line(NamedTuple):
    label: str
    loss: str
    xs: Sequence[float]
    scores: Sequence[float | None]
    spreads: Sequence[float | None] = ()


class Charts:
    def __init__(self, results: Record) -> None:
        self._results = results
        self._key = figure_label(results["verdict_on"])
        spare = itertools.cycle(SPARE_COLOURS)
        given = {row["loss"]: row["colour"] for row in results["summary"]}
        self._colours = {loss: colour or next(spare) for loss, colour in given.items()}

    def all(self, histories: dict[str, list[History]]) -> dict[str, Chart]:
        """Those that have something to show, by the name of their file.

        ``histories`` holds, for each row, the scored epochs of each of its finished runs.
        """
        results = self._results
        charts: dict[str, Chart] = {}
        if results["comparisons"]:
            charts |= {"intervals": self.intervals(), "localisation": self._localisation()}
        if results["runs"]:
            charts["by_threshold"] = self._by_threshold()
        if any(len(epochs) > 1 for runs in histories.values() for epochs in runs):
            charts["by_epoch"] = self._by_epoch(histories)
        for number, key in enumerate(dict.fromkeys(c["key"] for c in results["curves"]), 1):
            charts[f"varied_{number}"] = self._varied(key)
        for number, key in enumerate(_numeric_tuned_keys(results["tuning"]), 1):
            charts[f"tuned_{number}"] = self._tuned(key)
        if any(point["AP"] is not None for point in results["nms_sweep"]):
            lines = _grouped(results["nms_sweep"], lambda p: (p["label"], p["iou_threshold"]))
            caption = "AP against NMS threshold on the reported images"
            charts["nms_sweep"] = self._curves(caption, lines, "NMS threshold", "AP")
        return charts

    def intervals(self) -> Chart:
        caption = f"Gap in {self._key} with its 95% interval; filled if better or worse"
        return self._gaps(caption, lambda each: each, self._key, self._results["margin"])

    def _localisation(self) -> Chart:
        caption = "Gap in the mean overlap of the objects that both rows find"
        return self._gaps(caption, lambda each: each["localisation"], "overlap", 0)

    def _gaps(
        self, caption: str, gap_of: Callable[[Record], Record], unit: str, margin: float
    ) -> Chart:
        comparisons = self._results["comparisons"]
        labels = list(map(comparison_label, comparisons))

        def draw(axes: Axes) -> None:
            axes.axvspan(-100 * margin, 100 * margin, color="black", alpha=0.07, linewidth=0)
            axes.axvline(0, color="black", linewidth=1)
            for place, comparison in enumerate(comparisons):
                gap, colour = gap_of(comparison), self._colours[comparison["loss"]]
                if gap["interval"]:
                    ends = [100 * end for end in gap["interval"]]
                    axes.plot(ends, [place, place], "|-", color=colour, markersize=8)
                if gap["mean"] is not None:
                    fill = colour if gap["verdict"] in (BETTER, WORSE) else "white"
                    axes.plot(100 * gap["mean"], place, "o", color=colour, mfc=fill, ms=8)
            axes.set_yticks(range(len(labels)), map(fonts.drawable, labels))
            axes.set_ylim(len(labels) - 0.5, -0.5)
            axes.set_xlabel(f"Points of {unit}" + "; grey: the margin" * bool(margin))

        # A long label takes its room from the page, not from the intervals.
        width = max(_WIDTH, 2.5 + 0.08 * max(map(len, labels)))
        return _chart(caption, draw, labels, width, 0.8 + 0.36 * len(labels))

    def _by_threshold(self) -> Chart:
        lines = [
            _Line(row["label"], row["loss"], list(map(float, by)), list(by.values()))
            for row in self._results["summary"]
            if (by := row["per_threshold"])
        ]
        caption = "AP against overlap threshold, mean over seeds"
        return self._curves(caption, lines, "IoU threshold", "AP")

    def _by_epoch(self, histories: dict[str, list[History]]) -> Chart:
        lines = [
            _Line(
                row["label"],
                row["loss"],
                [entry["epoch"] for entry in runs[0]],
                [fmean(entry["AP"] for entry in epoch) for epoch in zip(*runs, strict=False)],
            )
            for row in self._results["summary"]
            if (runs := histories.get(row["row"]))
        ]
        return self._curves("AP by epoch, mean over seeds", lines, "Epoch", "AP")

    def _varied(self, key: str) -> Chart:
        lines = []
        for curve in self._results["curves"]:
            if curve["key"] == key:
                columns = ([p[name] for p in curve["points"]] for name in ("value", "mean", "std"))
                lines.append(_Line(curve["label"], curve["loss"], *columns))
        caption = f"{self._key} against {key}, mean ± s.d. over seeds"
        return self._curves(caption, lines, key, self._key, tick_each=True)

    def _tuned(self, key: str) -> Chart:
        def place(point: Record) -> tuple[str, float]:
            others = "".join(f", {k}={v}" for k, v in point["tuned"].items() if k != key)
            return point["label"] + others, point["tuned"][key]

        lines = _grouped([p for p in self._results["tuning"] if key in p["tuned"]], place)
        caption = f"AP against {key}; the reported images play no part"
        return self._curves(caption, lines, key, "Validation AP", tick_each=True)

    def _curves(
        self, caption: str, lines: list[_Line], x_label: str, figure: str, tick_each: bool = False
    ) -> Chart:
        """A colour for each loss, and other dashes for each further line of that loss."""
        labels = [line.label for line in lines]
        xs = sorted({x for line in lines for x in line.xs})

        def draw(axes: Axes) -> None:
            dashes = {line.loss: itertools.cycle(_DASHES) for line in lines}
            handles = [
                axes.errorbar(
                    line.xs,
                    _in_percent(line.scores),
                    _in_percent(line.spreads) if any(line.spreads) else None,
                    linestyle=next(dashes[line.loss]),
                    marker="o" if len(line.xs) <= 20 else "",
                    color=self._colours.get(line.loss, "grey"),
                ).lines[0]
                for line in lines
            ]
            is_long = len(lines) > _MOST_LEGEND_ROWS or max(map(len, labels)) > 24
            below: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.18)} if is_long else {}
            columns = max(1, 40 // max(map(len, labels))) if is_long else 1
            axes.legend(handles, map(fonts.drawable, labels), ncols=min(columns, 4), **below)
            axes.set(xlabel=fonts.drawable(x_label), ylabel=f"{figure} (%)")
            if tick_each:
                if xs[0] > 0 and xs[-1] >= 8 * xs[0]:
                    axes.set_xscale("log")
                    axes.xaxis.set_minor_locator(NullLocator())
                axes.set_xticks(xs, [f"{x:g}" for x in xs])
            elif all(x == int(x) for x in xs):
                axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

        extra = 0.07 * len(lines) if len(lines) > _MOST_LEGEND_ROWS else 0
        return _chart(caption, draw, [x_label, *labels], _WIDTH, _HEIGHT + extra)


def _numeric_tuned_keys(points: Sequence[Record]) -> list[str]:
    values = [item for point in points for item in point["tuned"].items()]
    worded = {key for key, value in values if type(value) not in (int, float)}
    return [key for key in dict(values) if key not in worded]


def _grouped(points: Sequence[Record], place: Callable[[Record], tuple[str, float]]) -> list[_Line]:
    """``place`` gives the label of a point's line, and its x."""
    groups: dict[str, list[Record]] = {}
    for point in points:
        groups.setdefault(place(point)[0], []).append(point)
    lines = []
    for label, group in groups.items():
        group.sort(key=place)
        xs, scores = [place(p)[1] for p in group], [p["AP"] for p in group]
        lines.append(_Line(label, group[0]["loss"], xs, scores))
    return lines


def _in_percent(scores: Iterable[float | None]) -> list[float]:
    return [float("nan") if score is None else 100 * score for score in scores]


def _chart(
    caption: str, draw: Callable[[Axes], None], texts: list[str], width: float, height: float
) -> Chart:
    # Journals refuse the Type 3 fonts that matplotlib embeds by default.
    settings = {"font.family": fonts.families(texts), "pdf.fonttype": 42}
    svg, pdf = io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(settings), styled_figure(width, height) as figure:  # type: ignore[arg-type]
        draw(figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.set_layout_engine("none")  # laid out once is enough
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Chart(caption, svg.getvalue(), pdf.getvalue())
