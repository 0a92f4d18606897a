"""The full-size configs do what the papers' code does."""

import numpy as np
import torch
from mmcv.transforms import Compose
from mmengine.logging import MessageHub
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, DefaultScope

from mmdet_diou.config.load import load_config


def in_mmdet():
    return DefaultScope.overwrite_default_scope("mmdet")


def test_yolov3_trains_its_last_200_steps_at_608(monkeypatch):
    (settings,) = load_config("yolov3_ciou_voc").model.data_preprocessor.batch_augments
    resize, hub = MODELS.build(settings), MessageHub("a run")
    monkeypatch.setattr(MessageHub, "get_current_instance", lambda: hub)
    sides = []
    for step in range(1000):
        hub.update_info_dict(dict(iter=8 * step, iters_per_step=8, max_iters=8000))
        sides.append(resize._get_random_size()[0])
    assert set(sides[800:]) == {608}
    assert set(sides[:800]) == set(range(320, 609, 32))


def test_yolov3_letterboxes_a_test_image():
    _load, resize, pad, *_ = load_config("yolov3_ciou_voc").test_dataloader.dataset.pipeline
    with in_mmdet():
        done = Compose([resize, pad])({"img": np.zeros((100, 200, 3), np.uint8)})
    assert done["img"].shape == (608, 608, 3)
    assert not done["img"][:304].any() and (done["img"][304:] == 127).all()


def test_yolov3_decays_only_the_weights_of_convolutions():
    cfg = load_config("yolov3_ciou_voc", {"model.backbone.init_cfg": None})
    with in_mmdet():
        groups = build_optim_wrapper(
            MODELS.build(cfg.model.neck), cfg.optim_wrapper
        ).optimizer.param_groups
    decay_by_rank = {(each.ndim, g["weight_decay"]) for g in groups for each in g["params"]}
    assert decay_by_rank == {(4, 5e-4), (1, 0.0)}


def test_ssds_finest_level_learns_from_its_coarsest_on_a_batch_of_one():
    with in_mmdet():
        extra, pyramid = map(MODELS.build, load_config("ssd_ciou_voc").model.neck)
    maps = [torch.rand(1, n, side, side) for n, side in ((512, 2), (1024, 2), (2048, 10))]
    levels = pyramid(extra(maps))
    assert levels[-1].shape == (1, 256, 1, 1)
    levels[0].square().sum().backward()
    assert all(each.grad is not None for each in extra.extra_layers[-1].parameters())
