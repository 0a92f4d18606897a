import json
import math

import pytest

from mmdet_diou.config.find import shipped
from mmdet_diou.config.load import load_config
from mmdet_diou.config.resolve import resolve
from mmdet_diou.datasets.shapes import generate
from mmdet_diou.engine import run

FULL_SIZE = [name for name in shipped() if name.endswith(("_voc", "_coco"))]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("data"), train=2, test=1)


def train_one_step(name, data, folder):
    options = {
        "model.backbone.init_cfg": None,
        "train_cfg.max_epochs": 1,
        "default_hooks.checkpoint": None,
        **{f"{stage}_dataloader.num_workers": 0 for stage in ("train", "val", "test")},
    }
    metrics = run.train(resolve(name, data, options), folder)
    (epoch,) = json.loads((folder / "history.json").read_text())
    return epoch["loss"], metrics["AP"]


@pytest.mark.slow
@pytest.mark.parametrize("name", FULL_SIZE)
def test_a_papers_config_takes_a_step_and_predicts(name, data, tmp_path):
    loss, score = train_one_step(name, data, tmp_path)
    assert 0 < loss < math.inf
    assert 0 <= score <= 1


@pytest.mark.parametrize("preset", ["lite", "small"])
@pytest.mark.parametrize("detector", ["yolov3", "ssd", "faster_rcnn"])
def test_a_config_for_photographs_takes_a_step_and_predicts(detector, preset, data, tmp_path):
    loss, score = train_one_step(f"{detector}_ciou_{preset}", data, tmp_path)
    assert 0 < loss < math.inf
    assert 0 <= score <= 1


def test_ssd300_has_the_papers_8732_priors():
    import torch
    from mmdet.registry import MODELS
    from mmengine.registry import DefaultScope

    with DefaultScope.overwrite_default_scope("mmdet"), torch.device("meta"):
        model = MODELS.build(load_config("ssd_ciou_voc").model)
        _, boxes = model.bbox_head(model.extract_feat(torch.empty(2, 3, 300, 300)))
    assert [level.shape[-1] for level in boxes] == [38, 19, 10, 5, 3, 1]
    assert sum(level[0].numel() // 4 for level in boxes) == 8732


def test_mmengine_knows_every_name_of_imagenet_weights():
    from mmengine.runner.checkpoint import get_external_models, get_torchvision_models

    known = {f"open-mmlab://{name}" for name in get_external_models()}
    known |= {f"torchvision://{name}" for name in get_torchvision_models()}
    named = {load_config(name).model.backbone.init_cfg.checkpoint for name in FULL_SIZE}
    assert len(named) == 3
    assert named <= known
