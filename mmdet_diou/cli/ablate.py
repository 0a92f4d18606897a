"""``mmdet-diou ablate``"""

import shlex
import sys
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mmdet_diou.cli.options import CfgOptions, Data, Device
from mmdet_diou.cli.report import print_study
from mmdet_diou.cli.run_progress import say
from mmdet_diou.errors import UserError

if TYPE_CHECKING:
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
        list[str] | None,
        _option(
            "Exactly these, such as own,ciou,my_losses:edge; the first is the baseline.", "A,B"
        ),
    ] = None,
    weights: Annotated[
        list[str] | None, _option("Loss weights, such as ciou=5,iou=2.", "A=W")
    ] = None,
    seeds: Annotated[
        str | None, _option("Runs of each row; auto adds seeds while they can decide.", "N|auto")
    ] = None,
    max_seeds: Annotated[int | None, _option("The cap of --seeds auto. Default: 8.", "N")] = None,
    margin: Annotated[
        float | None, _option("Rows this close are equivalent. Default: 0.5.", "AP")
    ] = None,
    nms: Annotated[
        list[str] | None, _option("NMS rows, such as diou,weighted_diou; plain for none.", "A,B")
    ] = None,
    cfg_options: CfgOptions = None,
    vary: Annotated[
        list[str] | None,
        _option("A row for each value of a config key or LOSS.OPTION. Repeatable.", "KEY=A,B"),
    ] = None,
    tune: Annotated[
        list[str] | None,
        _option("Choose the value on validation data. Repeatable; none undoes it.", "KEY=A,B"),
    ] = None,
    sweep_weights: Annotated[
        list[str] | None, _option("As --tune weight=W,W: 1,5,15 or x0.3,x1,x3.", "W,W")
    ] = None,
    tune_seeds: Annotated[
        int | None,
        _option("Runs at each tuned value.", "N", "--tune-seeds", "--sweep-seeds", min=1, max=1000),
    ] = None,
    tune_only: Annotated[
        bool, _option("Stop after the tuning.", None, "--tune-only", "--sweep-only")
    ] = False,
    sweep_nms: Annotated[
        bool, _option("Score plain NMS and DIoU-NMS at six thresholds.", None, "--sweep-nms")
    ] = False,
    protocol: Annotated[str | None, _option("voc07, voc12 or coco.", "NAME")] = None,
    max_detections: Annotated[
        int | None, _option("The coco protocol's cap for each image and class.", "N", min=1)
    ] = None,
    device: Device = "auto",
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
    """Compare box losses or any setting over several seeds. Run again, it does what is missing."""
    from mmdet_diou.config.find import find
    from mmdet_diou.engine.device import check_name

    # Before the slow imports, so that a typo is answered at once.
    find(study, kind="study")
    device = check_name(device)
    if (
        seeds is not None
        and seeds != "auto"
        and not (seeds.isdecimal() and 1 <= int(seeds) <= 1000)
    ):
        raise UserError(f"--seeds takes a number from 1 to 1000, or auto; not {seeds!r}.")
    chosen = _launcher(launcher, jobs, gpus_per_run, slurm or [], device)

    from mmdet_diou.config.load import parse_options

    tuned = [
        *(tune or []),
        *([f"weight={','.join(_items(sweep_weights))}"] if sweep_weights else []),
    ]
    asked: dict[str, Any] = dict(
        losses=losses and _items(losses),
        weights=_pairs(_items(weights or []), "--weights"),
        seeds=int(seeds) if seeds and seeds.isdecimal() else seeds,
        max_seeds=max_seeds,
        margin=margin,
        nms=nms and _items(nms),
        options=parse_options(cfg_options or []),
        vary=_axes(vary, "--vary") if vary else None,
        tune={} if tuned == ["none"] else _axes(tuned, "--tune") if tuned else None,
        tune_seeds=tune_seeds,
        tune_only=tune_only,
        sweep_nms=sweep_nms,
        protocol=protocol,
        max_detections=max_detections,
        device=device,
        threads=threads,
    )
    if dry_run:
        from mmdet_diou.ablation import list_runs

        _print_runs(list_runs(chosen, study=study, data=data, work_dir=work_dir, **asked), as_json)
    else:
        run_study(study, data, work_dir, as_json, launcher=chosen, **asked)


def run_study(
    study: str | Path,
    data: Path | None = None,
    work_dir: Path | None = None,
    as_json: bool = False,
    **keywords: Any,
) -> dict[str, Any]:
    """Runs a study with progress bars, prints its report, and returns ``results.json``'s content.

    Exits with status 1, after the report, if a run failed.
    """
    from mmdet_diou import ablation
    from mmdet_diou.cli.study_progress import StudyProgress
    from mmdet_diou.study.job import is_disk_full

    progress, command = StudyProgress(), shlex.join(["mmdet-diou", *sys.argv[1:]])
    try:
        with progress.bars:
            conducted = ablation.ablate(
                study, data, work_dir, observer=progress, command=command, **keywords
            )
    except KeyboardInterrupt as interruption:
        say("Stopped. The same command goes on from here.", *interruption.args)
        raise typer.Exit(130) from None
    except OSError as error:
        if not is_disk_full(error):
            raise
        say(
            "error: The disk that holds the study is full. No finished run is lost: free some "
            "space, and run the same command again."
        )
        raise typer.Exit(1) from None
    print_study(conducted, as_json)
    if conducted.results["failed"]:
        raise typer.Exit(1)
    return conducted.results


def _launcher(
    where: Where, jobs: int | None, gpus: int | None, slurm: list[str], device: str
) -> "Launcher":
    if where is Where.local:
        if slurm or gpus is not None:
            raise UserError("--slurm and --gpus-per-run need `--launcher slurm`.")
        from mmdet_diou.study.launchers.local import LocalLauncher

        return LocalLauncher(jobs)
    from mmdet_diou.study.launchers.slurm import SlurmLauncher

    if gpus and device not in ("auto", "cuda"):
        raise UserError(
            f"--gpus-per-run {gpus} asks for GPUs that --device {device} would not use."
        )
    gpus = int(device != "cpu") if gpus is None else gpus
    return SlurmLauncher(gpus, dict(map(_sbatch_setting, slurm)), jobs)


def _print_runs(listed: dict[str, Any], as_json: bool) -> None:
    import json

    if as_json:
        print(json.dumps(listed, indent=2))
        return
    runs = listed["runs"]
    for run in runs:
        values = {**run["varied"], **run["tuned"]}.items()
        said = "".join(f", {key}={value}" for key, value in values if not key.endswith("weight"))
        weight = "as tuned" if run["weight"] is None else f"weight {run['weight']:g}"
        what = "tuning" if run["tuning"] else f"NMS {', '.join(run['nms'])}"
        state = "done" if run["done"] else "to do"
        print(f"{run['loss']}{said}, {weight}, seed {run['seed']}, {what}: {state}")
    print(f"{sum(not run['done'] for run in runs)} of {len(runs)} to do in {listed['work_dir']}")


def _sbatch_setting(text: str) -> tuple[str, str | int]:
    """Without a value, it is a flag such as ``exclusive``."""
    key, equals, value = text.partition("=")
    return key, int(value) if value.isdecimal() else value if equals else True


def _items(texts: list[str]) -> list[str]:
    return " ".join(texts).replace(",", " ").split()


def _pairs(items: list[str], flag: str) -> dict[str, Any]:
    pairs = {}
    for item in items:
        key, _, value = (part.strip() for part in item.partition("="))
        if not (key and value):
            raise UserError(f"{flag}: {item!r} is not of the form NAME=VALUE.")
        if key in pairs:
            raise UserError(f"{flag} names {key} twice. Name it once.")
        pairs[key] = value
    return pairs


def _axes(items: list[str], flag: str) -> dict[str, list[Any]]:
    from mmdet_diou.config.load import parse_options

    # In brackets, so that `(320,320),(416,416)` is two values and `0.5` is one.
    return parse_options(f"{key}=[{text}]" for key, text in _pairs(items, flag).items())
