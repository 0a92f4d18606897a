import os
import shutil
import subprocess
import sys
import time

import pytest

from mmdet_diou.config.resolve import resolve
from mmdet_diou.engine import run, run_folder
from mmdet_diou.errors import UserError
from mmdet_diou.upstream import checkpoint_saving
from tests.engine.support import TINY, Interrupted, assert_same_run, command, interrupt_at

EPOCHS = {"train_cfg.max_epochs": 3, "train_cfg.val_interval": 1}
MULTI_SCALE = [dict(type="mmdet_diou.BatchResize", sizes=(64, 160), interval=2)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("faster_rcnn_ciou_mini", {}),
        ("ssd_ciou_mini", {"train_dataloader.num_workers": 1, "total_batch_size": 16}),
        ("yolov3_ciou_mini", {"model.data_preprocessor.batch_augments": MULTI_SCALE}),
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(name, options, shapes_folder, tmp_path):
    cfg = resolve(name, shapes_folder, EPOCHS | options)
    run.train(cfg, tmp_path / "whole")
    with pytest.raises(Interrupted):
        run.train(cfg, tmp_path / "broken", on_progress=interrupt_at(5))
    moved = shutil.move(tmp_path / "broken", tmp_path / "moved")
    (moved / "last_checkpoint").write_text("")
    steps = []
    run.train(cfg, moved, resume=True, on_progress=lambda done, total: steps.append(done))
    assert steps[0] == 3
    assert_same_run(moved, tmp_path / "whole")


def test_a_run_stopped_after_its_last_checkpoint_is_still_scored(shapes_folder, tmp_path):
    cfg = resolve("ssd_ciou_mini", shapes_folder, {"train_cfg.max_epochs": 1})
    metrics = run.train(cfg, tmp_path)
    (tmp_path / "metrics.json").unlink()
    assert run.train(cfg, tmp_path, resume=True) == metrics


def test_a_failed_write_keeps_the_checkpoint_before_it(shapes_folder, tmp_path, monkeypatch):
    write = checkpoint_saving.atomic_writer

    def fail_at_epoch_two(path):
        if path.name == "epoch_2.pth":
            raise OSError(28, "No space left on device")
        return write(path)

    monkeypatch.setattr(checkpoint_saving, "atomic_writer", fail_at_epoch_two)
    with pytest.raises(OSError, match="No space"):
        run.train(resolve("ssd_ciou_mini", shapes_folder, EPOCHS), tmp_path)
    assert run_folder.last_checkpoint(tmp_path) == tmp_path / "epoch_1.pth"


def test_workers_draw_new_augmentation_each_epoch(shapes_folder, tmp_path):
    from mmengine.hooks import Hook

    flips = {}

    class Record(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            flips.setdefault(runner.epoch, []).extend(s.flip for s in data_batch["data_samples"])

    workers = {"train_dataloader.num_workers": 1, "train_dataloader.persistent_workers": True}
    cfg = resolve("ssd_ciou_mini", shapes_folder, {"train_cfg.max_epochs": 2, **workers})
    with run.open_runner(cfg, tmp_path, "cpu") as runner:
        runner.register_hook(Record())
        runner.train()
    assert flips[0] != flips[1]


def test_two_processes_cannot_train_in_one_folder(shapes_folder, tmp_path):
    cfg = resolve("ssd_ciou_mini", shapes_folder)
    with (
        run_folder.run_output(tmp_path, [], [], False),
        pytest.raises(UserError, match="Another process"),
    ):
        run.train(cfg, tmp_path)


def test_a_killed_command_resumes_to_the_same_weights(shapes_folder, tmp_path):
    words = ["train", "yolov3_ciou_mini", "--data", str(shapes_folder)]
    options = TINY | {"train_cfg.max_epochs": 20, "threads": 1}
    words += ["--cfg-options", *(f"{key}={value}" for key, value in options.items()), "--work-dir"]
    killed = tmp_path / "killed"
    with subprocess.Popen([sys.executable, "-m", "mmdet_diou", *words, killed]) as process:
        while not any(killed.glob("epoch_*.pth")) and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not (killed / "metrics.json").exists()
    resumed = command("train", killed, "--resume", env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert resumed.returncode == 0, resumed.stderr
    run.train(resolve("yolov3_ciou_mini", shapes_folder, options), tmp_path / "whole")
    assert_same_run(killed, tmp_path / "whole")
