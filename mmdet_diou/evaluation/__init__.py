"""Average precision, the errors behind it, and comparisons of detectors. Needs no torch."""

from mmdet_diou.evaluation.compared_files import compare_files
from mmdet_diou.evaluation.comparison import Comparison, compare
from mmdet_diou.evaluation.evaluator import check_options, evaluate
from mmdet_diou.evaluation.saved import evaluate_files
from mmdet_diou.evaluation.scores import Scores
from mmdet_diou.evaluation.statistics import (
    DEFAULT_MARGIN,
    DEFAULT_MAX_SEEDS,
    FIRST_SEEDS,
    check_margin,
)
from mmdet_diou.evaluation.tide import ERROR_TYPES

__all__ = [
    "DEFAULT_MARGIN",
    "DEFAULT_MAX_SEEDS",
    "ERROR_TYPES",
    "FIRST_SEEDS",
    "Comparison",
    "Scores",
    "check_margin",
    "check_options",
    "compare",
    "compare_files",
    "evaluate",
    "evaluate_files",
]
