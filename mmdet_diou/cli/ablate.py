"""``mmdet-diou ablate``"""

import shlex
import sys
from contextlib import redirect_stdout
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mmdet_diou.cli.options import CfgOptions, Data
from mmdet_diou.cli.report import print_report
from mmdet_diou.cli.run_progress import say
from mmdet_diou.errors import UserError

if TYPE_CHECKING:
    from mmdet_diou.study.design import Design, Request
    from mmdet_diou.study.job import Launcher


class Where(str, Enum):
    local = "local"
    slurm = "slurm"


def _option(help: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, **more)


def ablate(
    study: Annotated[
        str,
        typer.Argument(help="A shipped study such as yolov3_mini, or a study's or config's file."),
    ],
    data: Data = None,
    work_dir: Annotated[
        Path | None, _option("The study's folder. Default: work_dirs/<study>_<data>.", "DIR")
    ] = None,
    losses: Annotated[
        str | None, _option("Exactly these losses; the first is the baseline.", "A,B")
    ] = None,
    weights: Annotated[str | None, _option("Loss weights, such as ciou=5,iou=2.", "A=W")] = None,
    seeds: Annotated[int | None, _option("Runs of each loss.", "N", min=1, max=1000)] = None,
    nms: Annotated[
        str | None, _option("NMS rows, such as diou,weighted_diou; plain for none.", "A,B")
    ] = None,
    cfg_options: CfgOptions = None,
    sweep_weights: Annotated[
        str | None,
        _option("Choose each loss's weight on validation data: 1,5,15 or x0.3,x1,x3.", "W,W"),
    ] = None,
    sweep_seeds: Annotated[int, _option("Runs at each swept weight.", "N", min=1, max=1000)] = 1,
    sweep_only: Annotated[
        bool, _option("Stop after the weight sweep.", None, "--sweep-only")
    ] = False,
    sweep_nms: Annotated[
        bool, _option("Score plain NMS and DIoU-NMS at six thresholds.", None, "--sweep-nms")
    ] = False,
    jobs: Annotated[
        int | None, _option("Runs at once. Default: one for each GPU, or core.", "N", min=1)
    ] = None,
    threads: Annotated[
        int | None, _option("Threads of a run; fixed once the study has begun.", "N", min=1)
    ] = None,
    launcher: Annotated[Where, _option("Where the runs go.")] = Where.local,
    gpus_per_run: Annotated[
        int | None, _option("On Slurm; more than 1 trains by DDP. Default: 1.", "N", min=0)
    ] = None,
    slurm: Annotated[
        list[str] | None, _option("An sbatch setting, such as partition=gpu. Repeatable.", "K=V")
    ] = None,
    dry_run: Annotated[bool, _option("List the runs, and do nothing.", None, "--dry-run")] = False,
    as_json: Annotated[bool, _option("Print results.json alone.", None, "--json")] = False,
) -> None:
    """Compare box losses over several seeds, and report. Run again, it does what is missing."""
    from mmdet_diou.config.catalog import find

    find(study, kind="study")  # before the slow imports, so that a typo is answered at once

    from mmdet_diou.config.load import parse_options
    from mmdet_diou.study.design import Request
    from mmdet_diou.study.launchers.local import LocalLauncher

    chosen: Launcher = LocalLauncher(jobs)
    if launcher is Where.slurm:
        from mmdet_diou.study.launchers.slurm import SlurmLauncher

        gpus = 1 if gpus_per_run is None else gpus_per_run
        chosen = SlurmLauncher(gpus, dict(map(_sbatch_setting, slurm or [])), jobs)
    elif slurm or gpus_per_run is not None:
        raise UserError("--slurm and --gpus-per-run need `--launcher slurm`.")
    request = Request(
        study,
        data,
        work_dir,
        losses=None if losses is None else _items(losses),
        weights=_pairs(_items(weights or "")),
        seeds=seeds,
        nms=None if nms is None else _items(nms),
        options=parse_options(cfg_options or []),
        sweep_weights=_items(sweep_weights or ""),
        sweep_seeds=sweep_seeds,
        sweep_only=sweep_only,
        sweep_nms=sweep_nms,
        threads=threads,
        processes=chosen.processes,
        cores=chosen.cores,
    )
    if dry_run:
        _print_runs(_design(request), as_json)
    else:
        run_study(request, chosen, as_json)


def run_study(
    request: "Request", launcher: "Launcher | None" = None, as_json: bool = False
) -> dict[str, Any]:
    """Runs a study with progress bars, prints its report, and returns ``results.json``'s content.

    Exits with status 1, after the report, if a run failed.
    """
    from mmdet_diou.cli.study_progress import StudyProgress
    from mmdet_diou.study.conduct import conduct
    from mmdet_diou.study.job import is_disk_full
    from mmdet_diou.study.launchers.local import LocalLauncher

    design = _design(request)
    design.plan.command = shlex.join(["mmdet-diou", *sys.argv[1:]])
    say(*design.plan.data_notes, f"Study folder: {design.folder.path}")
    try:
        with StudyProgress() as progress:
            failures = conduct(design, launcher or LocalLauncher(), progress)
        results = print_report(design.folder.path, as_json)
    except KeyboardInterrupt as interruption:
        say("Stopped. The same command goes on from here.", *interruption.args)
        raise typer.Exit(130) from None
    except OSError as error:
        if not is_disk_full(error):
            raise
        say(
            f"error: The disk that holds {design.folder.path} is full. No finished run is lost: "
            "free some space, and run the same command again."
        )
        raise typer.Exit(1) from None
    if failures:
        raise typer.Exit(1)
    return results


def _design(request: "Request") -> "Design":
    from mmdet_diou.study.design import design_study

    # The user's config and modules are run here, and may print.
    with redirect_stdout(sys.stderr):
        return design_study(request)


def _print_runs(design: "Design", as_json: bool) -> None:
    import json

    runs = design.listing()
    if as_json:
        print(json.dumps({"work_dir": str(design.folder.path), "runs": runs}, indent=2))
        return
    for run in runs:
        weight = "by the sweep" if run["weight"] is None else f"{run['weight']:g}"
        what = "weight sweep" if run["tuning"] else f"NMS {', '.join(run['nms'])}"
        state = "done" if run["done"] else "to do"
        print(f"{run['loss']}, weight {weight}, seed {run['seed']}, {what}: {state}")
    print(f"{sum(not run['done'] for run in runs)} of {len(runs)} to do in {design.folder.path}")


def _sbatch_setting(text: str) -> tuple[str, str | int]:
    """Without a value, it is a flag such as ``exclusive``."""
    key, equals, value = text.partition("=")
    return key, int(value) if value.isdecimal() else value if equals else True


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _pairs(items: list[str]) -> dict[str, Any]:
    for item in items:
        if "=" not in item:
            raise UserError(f"{item!r} is not of the form NAME=VALUE.")
    return dict(item.split("=", 1) for item in items)
