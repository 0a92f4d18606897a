"""``mmdet-diou ablate`` as a function: plan a study, conduct it, and write its report."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Literal

from mmdet_diou.annotations.memory import looking_once
from mmdet_diou.errors import UserError
from mmdet_diou.report.study_report import claim_report_folder, write_report
from mmdet_diou.study.conduct import conduct, listing
from mmdet_diou.study.job import Launcher, Observer
from mmdet_diou.study.launchers.local import LocalLauncher
from mmdet_diou.study.planner import Planner
from mmdet_diou.study.progress import Lines
from mmdet_diou.study.results import Study
from mmdet_diou.study.spec import read_spec


def ablate(
    study: str | Path,
    data: str | Path | None = None,
    work_dir: str | Path | None = None,
    *,
    losses: Sequence[Any] | None = None,
    weights: Mapping[str, float] | None = None,
    seeds: int | Literal["auto"] | None = None,
    max_seeds: int | None = None,
    margin: float | None = None,
    nms: Sequence[Any] | None = None,
    options: Mapping[str, Any] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    tune: Mapping[str, Sequence[Any]] | None = None,
    tune_seeds: int | None = None,
    tune_only: bool = False,
    sweep_nms: bool = False,
    protocol: str | None = None,
    max_detections: int | None = None,
    device: str = "auto",
    threads: int | None = None,
    jobs: int | None = None,
    launcher: Launcher | None = None,
    observer: Observer | None = None,
    command: str = "",
) -> Study:
    """Train what the study lacks, write its report, and return it. See docs/studies.md.

    The keywords are the command's options, and ``None`` leaves the choice to the study's file. A
    run that fails raises nothing: it is in ``results["failed"]``.

    Args:
        study: A shipped study's name, or a study's or a config's file.
        losses, nms: Names, or formulas themselves.
        options: As ``--cfg-options``.
        tune: ``{"weight": ["x0.3", "x1", "x3"]}`` is the weight sweep. ``{}`` drops what an earlier
            call tuned.
        margin: In points of AP.
        launcher: Where the runs go, such as a ``SlurmLauncher``. By default this machine.
        observer: Hears of progress. By default a line is printed as each run ends.
        command: What the report shows as the way to repeat the study.
    """
    asked = {key: value for key, value in locals().items() if key not in _NOT_IN_THE_SPEC}
    if launcher and jobs:
        raise UserError("Give the number of runs at once to the launcher, not as `jobs`.")
    launcher, observer = launcher or LocalLauncher(jobs), observer or Lines()
    planner = _planner(launcher, **asked)
    claim_report_folder(planner.folder.path)
    observer.noted(*planner.notes, f"Study folder: {planner.folder.path}")
    conducted = conduct(planner, launcher, observer)
    write_report(conducted)
    return conducted


_NOT_IN_THE_SPEC = ("jobs", "launcher", "observer")


def list_runs(launcher: Launcher, **asked: Any) -> dict[str, Any]:
    """What :func:`ablate` would do. Nothing is written."""
    planner = _planner(launcher, **asked)
    return {"work_dir": str(planner.folder.path), "runs": listing(planner)}


def _planner(launcher: Launcher, **asked: Any) -> Planner:
    # The user's config and modules are run here, and may print.
    with redirect_stdout(sys.stderr), looking_once():
        spec = read_spec(**asked)
        return Planner(spec, launcher.processes, launcher.cores(spec.device))
