import pytest

from mmdet_diou.config.load import load_config
from mmdet_diou.engine import batches
from mmdet_diou.errors import UserError
from tests.engine.support import assert_same_run, train_tiny

BATCH, ACCUMULATED = "train_dataloader.batch_size", "optim_wrapper.accumulative_counts"


def settled(options, processes):
    cfg = load_config("faster_rcnn_ciou_voc", options)  # 16 images a step
    notes = batches.settle_batch(cfg, processes)
    return cfg.train_dataloader.batch_size, cfg.optim_wrapper.accumulative_counts, len(notes)


@pytest.mark.parametrize(
    ("options", "processes", "expected"),
    [
        ({}, 16, (1, 1, 0)),
        ({BATCH: 4}, 2, (4, 2, 0)),
        ({BATCH: 32}, 1, (32, 1, 1)),
        ({BATCH: 8}, 4, (8, 1, 1)),
        ({BATCH: 32, ACCUMULATED: 4}, 1, (32, 4, 1)),
        ({BATCH: 2, ACCUMULATED: 1}, 1, (2, 1, 1)),
        ({"total_batch_size": 1}, 1, (1, 1, 0)),
    ],
)
def test_the_users_batch_is_obeyed_and_the_presets_is_shared_out(options, processes, expected):
    assert settled(options, processes) == expected


@pytest.mark.parametrize(
    ("options", "processes"),
    [({BATCH: 32, "total_batch_size": 8}, 1), ({}, 3), ({BATCH: 0}, 1), ({ACCUMULATED: 1.5}, 1)],
)
def test_numbers_that_cannot_all_hold_are_refused(options, processes):
    with pytest.raises(UserError, match=r"batch_size|accumulative_counts"):
        settled(options, processes)


def test_the_number_of_workers_changes_no_result(shapes_folder, tmp_path):
    steps = ["LoadImageFromFile", "LoadAnnotations", "CachedMosaic", "Resize", "PackDetInputs"]
    more = {"CachedMosaic": dict(img_scale=(96, 96)), "Resize": dict(scale=(96, 96))}
    pipeline = [dict(type=step, **more.get(step, {})) for step in steps]
    for workers in (0, 2):
        options = {"train_cfg.max_epochs": 2, "train_dataloader.num_workers": workers}
        options["train_dataloader.dataset.pipeline"] = pipeline
        train_tiny(shapes_folder, tmp_path / str(workers), options)
    assert_same_run(tmp_path / "0", tmp_path / "2")


def test_only_a_gpu_gets_workers_and_pinned_memory_by_default():
    assert batches.loader_defaults("cpu") == {"num_workers": 0, "pin_memory": False}
    on_gpu = batches.loader_defaults("cuda")
    assert on_gpu["num_workers"] >= 1 and on_gpu["pin_memory"]
