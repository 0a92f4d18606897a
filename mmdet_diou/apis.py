"""The commands as Python functions, for notebooks and scripts.

Each does all that its command does, writes the same files, and returns what ``--json`` would print,
or an object that holds it. A mistake raises :class:`mmdet_diou.errors.UserError`.
"""

from mmdet_diou.ablation import ablate
from mmdet_diou.engine.commands import test, train
from mmdet_diou.engine.export import export
from mmdet_diou.evaluation import compare_files, evaluate_files
from mmdet_diou.report.inspection import inspect
from mmdet_diou.report.predictions import predict
from mmdet_diou.report.simulation_report import simulate_and_save
from mmdet_diou.report.study_report import report
from mmdet_diou.study.results import load_study

__all__ = [
    "ablate",
    "compare_files",
    "evaluate_files",
    "export",
    "inspect",
    "load_study",
    "predict",
    "report",
    "simulate_and_save",
    "test",
    "train",
]
