"""The result of an evaluation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.evaluation.protocols import AT_50, AT_75, PROTOCOLS, THRESHOLDS


def _mean(values: NDArray[np.float64]) -> float | None:
    """Over the classes that have objects; None where none has."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else None


def _headlines(ap: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """For each class."""
    return {"AP": ap.mean(axis=1), "AP50": ap[:, AT_50], "AP75": ap[:, AT_75]}


@dataclass(frozen=True, eq=False)
class Scores:
    """For K classes, S size ranges (the first is all sizes) and the T = 10 thresholds.

    The arrays hold NaN where a class has no object to find.
    """

    protocol: str
    overlap: str
    plus_one: bool
    split: str
    classes: tuple[str, ...]
    ap: NDArray[np.float64]  # (K, S, T)
    recall: NDArray[np.float64]  # (K, S, T)
    capped_recall: dict[int, NDArray[np.float64]]  # (K, T) for each cap of the COCO protocol
    precision: NDArray[np.float64]  # (K, T, 101) interpolated, at recalls 0, 0.01, … 1
    detections_cut: int  # by the largest cap
    notes: tuple[str, ...]
    errors: dict[str, dict[str, float]] | None = None  # TIDE's, by threshold and type, if asked for

    def main_figures(self) -> dict[str, float | None]:
        """AP, AP50 and AP75, then AP for small, medium and large objects."""
        figures = {key: _mean(values) for key, values in _headlines(self.ap[:, 0]).items()}
        return figures | {f"AP{suffix}": _mean(self.ap[:, size]) for size, suffix in self._sizes}

    @property
    def _sizes(self) -> list[tuple[int, str]]:
        return list(enumerate(PROTOCOLS[self.protocol].sizes))[1:]

    def to_json(self) -> dict[str, Any]:
        """Unrounded fractions, with None for a figure that has no object behind it."""
        headlines = _headlines(self.ap[:, 0])
        figures: dict[str, Any] = {
            "protocol": self.protocol,
            "overlap": self.overlap,
            "plus_one": self.plus_one,
            "split": self.split,
            **self.main_figures(),
        }
        if self.capped_recall:
            figures |= {f"AR{cap}": _mean(recall) for cap, recall in self.capped_recall.items()}
            figures |= {f"AR{suffix}": _mean(self.recall[:, size]) for size, suffix in self._sizes}
            figures["max_detections"] = max(self.capped_recall)
            figures["detections_cut"] = self.detections_cut
        figures["per_threshold"] = {
            f"{threshold:.2f}": _mean(self.ap[:, 0, step])
            for step, threshold in enumerate(THRESHOLDS)
        }
        figures["per_class"] = {
            name: {key: None if math.isnan(v) else v for key, v in zip(headlines, own, strict=True)}
            for name, *own in zip(
                self.classes, *map(np.ndarray.tolist, headlines.values()), strict=True
            )
        }
        if self.errors is not None:
            figures["errors"] = self.errors
        figures["notes"] = list(self.notes)
        return figures
