"""All that ``mmdet-diou train`` and ``mmdet-diou test`` do, as functions."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from mmdet_diou.annotations.memory import looking_once
from mmdet_diou.config.find import find, shipped
from mmdet_diou.engine import device as devices
from mmdet_diou.engine import run_folder
from mmdet_diou.errors import UserError

PathLike = str | os.PathLike[str]


class Metrics(dict[str, Any]):
    """The content of ``metrics.json`` in ``folder``. Under torchrun it is empty but on rank 0."""

    def __init__(self, content: Mapping[str, Any], folder: Path) -> None:
        super().__init__(content)
        self.folder = folder


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


def _config_file(config: PathLike) -> Path:
    """A run's folder stands for its config."""
    stored = Path(config, run_folder.CONFIG).expanduser()
    is_a_run = os.fspath(config) not in shipped() and stored.is_file()
    return stored if is_a_run else find(os.fspath(config))


def _stored_splits(config: Path, data: Path | None) -> dict[str, str]:
    """Options by which the config of a run of format version 1 means what it meant then."""
    from mmdet_diou.config.load import read_stored
    from mmdet_diou.engine import released

    is_a_runs = config.name == run_folder.CONFIG and data is None
    if is_a_runs and released.is_released(run_folder.record_beside(str(config))):
        return released.split_options(read_stored(config))
    return {}


@looking_once()
def train(
    config: PathLike,
    data: PathLike | None = None,
    work_dir: PathLike | None = None,
    *,
    resume: bool = False,
    amp: bool = False,
    options: Mapping[str, Any] | None = None,
    device: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    on_note: Callable[[str], object] = lambda note: None,
) -> Metrics:
    """Train a config, which is a file or a name, and score its last checkpoint.

    Args:
        data: a data set's folder, in place of the config's data.
        work_dir: the run's folder. By default ``work_dirs/<config>``.
        options: dotted keys to set in the config, as ``--cfg-options`` does.
        device: ``auto``, ``cpu``, ``cuda`` or ``mps``.
        on_progress: called with the steps that are done, and their total.
        on_note: called with each line that the command would print before it trains.

    Raises:
        UserError: For a mistake in the input.
        Diverged: If the loss or a weight stops being finite.
    """
    # These come before the slow imports, so that a typo is answered at once.
    path, data = _config_file(config), _path(data)
    devices.check_name(device or "auto")
    run_folder.allow_imports_of(str(path))

    from mmdet_diou.config.resolve import resolve
    from mmdet_diou.engine import run

    options = {**_stored_splits(path, data), **(options or {}), **({"amp": True} if amp else {})}
    cfg = resolve(path, data, options)
    if resume and work_dir is None and path.with_name(run_folder.RECORD).is_file():
        work_dir = path.parent if path.name == run_folder.CONFIG else None
    folder = _path(work_dir or cfg.get("work_dir")) or run_folder.default_work_dir(path, data)
    for note in (*cfg.data_notes, f"Log: {folder / 'train.log'}"):
        on_note(note)
    return Metrics(run.train(cfg, folder, resume, on_progress, device, on_note), folder)


def test(
    config: PathLike,
    checkpoint: PathLike | None = None,
    data: PathLike | None = None,
    work_dir: PathLike | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    device: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    on_note: Callable[[str], object] = lambda note: None,
    adjust: Callable[[Any], None] | None = None,
) -> Metrics:
    """Score a checkpoint, or a run's last, on the reported images that it has not seen.

    Args:
        config: a run's folder stands for both its config and its checkpoint.
        work_dir: for the results; where it holds some, a new ``test`` folder in it. By default
            such a folder in ``work_dirs/<config>``.
        adjust: may change the resolved config. The others are as for :func:`train`.
    """
    path, data = _config_file(config), _path(data)
    if checkpoint is None and path.name != run_folder.CONFIG:
        raise UserError(f"Name a checkpoint or a run's folder, after the config {config}.")
    checkpoint = checkpoint or path.parent
    file = run_folder.find_checkpoint(os.fspath(checkpoint))
    devices.check_name(device or "auto")
    run_folder.allow_imports_of(file)

    from mmengine import dist

    from mmdet_diou.config.resolve import resolve
    from mmdet_diou.engine import inference, released, scoring
    from mmdet_diou.engine.runner import join_process_group

    weights = inference.read_run_checkpoint(checkpoint)
    meta = weights["meta"]
    trained, is_its_data = released.trained_config(meta, run_folder.record_beside(file), data)
    stored = released.split_options(trained) if is_its_data else _stored_splits(path, data)
    stored = {key: split for key, split in stored.items() if key.startswith("test_")}
    cfg = resolve(path, data, {**stored, **(options or {})}, trained=meta)
    device = devices.choose(devices.asked(device, cfg))
    join_process_group(cfg, device)
    plan = scoring.plan_test(cfg, meta, trained)
    if adjust:
        adjust(cfg)

    wanted = _path(work_dir) or run_folder.default_work_dir(path, data)
    output: AbstractContextManager[Path] = nullcontext(wanted)
    if dist.is_main_process():
        output = run_folder.test_output(wanted, scoring.data_places(cfg), inside=work_dir is None)
    with output as folder:
        folders = [folder]
        dist.broadcast_object_list(folders)
        for note in (
            *cfg.data_notes,
            f"Device: {devices.describe(device)}",
            f"Scores, detections and log: {folders[0]}",
        ):
            on_note(note)
        return Metrics(
            scoring.test(cfg, weights, folders[0], on_progress, device, plan), folders[0]
        )
