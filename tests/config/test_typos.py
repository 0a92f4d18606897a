import sys

import pytest

from mmdet_diou.cli.config import config as print_config
from mmdet_diou.config import find
from mmdet_diou.config.load import config_text, load_config, parse_options
from mmdet_diou.config.resolve import resolve
from mmdet_diou.engine import run
from mmdet_diou.errors import UserError

LOSS = "model.bbox_head.loss_bbox"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("train_cfg.max_epoch=1", "Did you mean 'train_cfg.max_epochs'"),
        ("max_epochs=1", "Did you mean 'train_cfg.max_epochs'"),
        ("lr=0.1", "optim_wrapper.optimizer.lr"),
        ("modle.bbox_head.num_classes=1", "Did you mean 'model.bbox_head.num_classes'"),
        ("custom_hooks.3.type=X", "is a list of 1"),
        ("train_cfg.max_epochs", "KEY=VALUE"),
        ("train_cfg.max_epochs=0", "max_epochs"),
        (f"{LOSS}.type=mmdet_diou.CIOULoss", "Did you mean 'mmdet_diou.CIoULoss'"),
        ("model.backbone.type=Resnet", "Did you mean 'ResNet'"),
        ("model.backbone.frozen_stage=1", "Did you mean 'frozen_stages'"),
        ("model.test_cfg.nms.type=DIoUNMS", "'mmdet_diou.DIoUNMS'"),
        ("model.test_cfg.nms.type=mmdet_diou.DIOUNMS", "'mmdet_diou.DIoUNMS'"),
        ("test_evaluator.protocol=voc7", "Did you mean 'voc07'"),
    ],
)
def test_a_slip_is_named_before_the_first_step(option, message, shapes_folder, tmp_path):
    steps = []
    with pytest.raises(UserError, match=message):
        cfg = resolve("yolov3_ciou_mini", shapes_folder, parse_options([option]))
        run.train(cfg, tmp_path, on_progress=lambda done, total: steps.append(done))
    assert not any(steps)


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("train_dataloder = dict(batch_size=2)", "train_dataloader"),
        ("model = dict(test_cfg=dict(score_thres=0.1))", "score_thr"),
        ("model = dict(test_cfg=dict(max_per_image=50))", "max_per_img"),
    ],
)
def test_a_slip_in_a_file_is_named(line, meant, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(f"_base_ = {str(find.find('ssd_ciou_mini'))!r}\n{line}\n")
    for read in (load_config, print_config):
        with pytest.raises(UserError, match=f"mine.py.*Did you mean '{meant}'"):
            read(str(path))


def test_a_new_key_may_be_set():
    options = {"model.test_cfg.nms.beta": 0.6, "find_unused_parameters": True}
    assert load_config("ssd_ciou_mini", options).model.test_cfg.nms.beta == 0.6


def test_a_config_saved_on_windows_imports_a_module_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "module_beside_a_config.py").touch()
    text = config_text("ssd_ciou_mini")
    text += "custom_imports = dict(imports=['module_beside_a_config'])\nclasses = ('bébé',)\n"
    (tmp_path / "mine.py").write_text(text, "utf-8-sig", newline="\r\n")
    assert load_config(tmp_path / "mine.py").classes == ("bébé",)
    assert "module_beside_a_config" in sys.modules
