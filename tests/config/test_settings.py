"""Every setting is obeyed or refused."""

import pytest
from mmengine.config import Config
from mmengine.runner import Runner

from mmdet_diou.config import edit, find
from mmdet_diou.config.authorship import changed_keys
from mmdet_diou.config.load import load_config, read_file
from mmdet_diou.config.nested import at
from mmdet_diou.config.resolve import resolve
from mmdet_diou.errors import UserError
from tests.config.support import (
    CASCADE,
    DETR,
    FASTER_RCNN,
    RETINANET,
    RTMDET,
    YOLOX,
    load_users,
    users_file,
)

SNIPPET = """
model = dict(
    bbox_head=dict(loss_bbox=dict(type="mmdet_diou.CIoULoss", loss_weight=7.0)),
    test_cfg=dict(nms=dict(type="mmdet_diou.DIoUNMS", iou_threshold=0.3, beta=0.6)),
)
"""
SNIPPET_AS_OPTIONS = {
    "model.bbox_head.loss_bbox.type": "mmdet_diou.CIoULoss",
    "model.bbox_head.loss_bbox.loss_weight": 7.0,
    "model.test_cfg.nms": dict(type="mmdet_diou.DIoUNMS", iou_threshold=0.3, beta=0.6),
}
OURS = ["yolov3_mse_mini", "ssd_mse_mini", "faster_rcnn_mse_mini"]
SSD300 = "mmdet::ssd/ssd300_coco.py"


def head(**settings):
    return f"model = dict(bbox_head={settings!r})"


def ours(name, **more):
    return dict(type=f"mmdet_diou.{name}Loss", **more)


@pytest.mark.parametrize("base", [*OURS, RETINANET, FASTER_RCNN, CASCADE, YOLOX, SSD300])
def test_the_readmes_snippet_is_a_whole_swap(base, tmp_path):
    swapped = load_config(base)
    edit.set_box_loss(swapped, ours("CIoU", loss_weight=7.0))
    edit.nms_settings(swapped).nms.update(SNIPPET_AS_OPTIONS["model.test_cfg.nms"])
    for cfg in (load_users(base, SNIPPET, tmp_path), load_config(base, SNIPPET_AS_OPTIONS)):
        cfg.model.pop("_scope_")
        assert cfg.model == swapped.model


def test_a_two_stage_key_reaches_a_one_stage_detector():
    options = {
        "model.roi_head.bbox_head.loss_bbox.loss_weight": 2,
        "model.test_cfg.rcnn.score_thr": 0,
    }
    model = load_config("ssd_ciou_mini", options).model
    assert (model.bbox_head.loss_bbox.loss_weight, model.test_cfg.score_thr) == (2, 0)
    assert "roi_head" not in model and "rcnn" not in model.test_cfg


def test_an_option_beats_the_file_under_either_name(tmp_path):
    options = {"model.test_cfg.rcnn.nms.iou_threshold": 0.9}
    cfg = load_users("faster_rcnn_mse_mini", SNIPPET, tmp_path, options)
    assert edit.nms_settings(cfg).nms.iou_threshold == 0.9


def test_an_option_reaches_one_stage_of_a_cascade_or_all():
    for key, expected in (("1.", [1, 4, 1]), ("", [4, 4, 4])):
        cfg = load_config(CASCADE, {f"model.roi_head.bbox_head.{key}loss_bbox.loss_weight": 4})
        assert [each.loss_bbox.loss_weight for each in cfg.model.roi_head.bbox_head] == expected


@pytest.mark.parametrize("more", [{}, {"_delete_": True}])
def test_a_new_type_alone_keeps_yoloxs_reduction(more, tmp_path):
    cfg = load_users(YOLOX, head(loss_bbox=ours("CIoU", **more)), tmp_path)
    assert cfg.model.bbox_head.loss_bbox.reduction == "sum"
    assert "mode" not in cfg.model.bbox_head.loss_bbox


def test_a_loss_on_deltas_undoes_an_inherited_flag(tmp_path):
    base = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_giou_1x_coco.py"
    cfg = load_users(base, head(loss_bbox=ours("MSE")), tmp_path)
    assert cfg.model.roi_head.bbox_head.reg_decoded_bbox is False


NMS = "dict(type='mmdet_diou.DIoUNMS', iou_threshold=0.3)"


@pytest.mark.parametrize(
    ("base", "line", "cure"),
    [
        (OURS[2], f"nms = {NMS}", "model.test_cfg.rcnn.nms"),
        (OURS[1], f"test_cfg = dict(nms={NMS})", "model.test_cfg.nms"),
        (OURS[1], f"model = dict(nms={NMS})", "model.test_cfg.nms"),
        (OURS[1], f"model = dict(train_cfg=dict(nms={NMS}))", "model.test_cfg.nms"),
        (OURS[1], f"model = dict(bbox_head=dict(test_cfg=dict(nms={NMS})))", "model.test_cfg.nms"),
        (OURS[1], "model = dict(test_cfg=dict(iou_threshold=0.3))", "test_cfg.nms.iou_threshold"),
        (OURS[2], "model = dict(test_cfg=dict(beta=0.3))", "rcnn.nms.beta"),
        (OURS[2], "model = dict(test_cfg=dict(nms_pre=5))", "test_cfg.rpn.nms_pre"),
        (OURS[1], "model = dict(test_cfg=dict(conf_thr=0.3))", "no such setting"),
        (
            OURS[2],
            f"model = dict(test_cfg=dict(nms={NMS}, rcnn=dict(nms=dict(iou_threshold=0.9))))",
            "Keep only",
        ),
        (OURS[2], f"loss_bbox = {ours('GIoU')}", "model.roi_head.bbox_head.loss_bbox"),
        (OURS[2], f"model = dict(roi_head=dict(loss_bbox={ours('GIoU')}))", "bbox_head.loss_bbox"),
        (OURS[1], f"bbox_head = dict(loss_bbox={ours('GIoU')})", "inside `model"),
        (OURS[1], head(loss_iou=ours("GIoU")), "model.bbox_head.loss_bbox"),
        (OURS[1], head(loss_bbox="giou"), "dict"),
        (OURS[0], head(loss_xy=dict(type="MSELoss")), "model.bbox_head.loss_bbox"),
        (OURS[1], "max_epochs = 3", "train_cfg.max_epochs"),
        (RTMDET, "base_lr = 0.1", "optim_wrapper.optimizer.lr"),
        (RTMDET, "train_pipeline = []", "train_dataloader.dataset.pipeline"),
        (DETR, f"model = dict(test_cfg=dict(nms={NMS}))", "no NMS"),
        (DETR, head(loss_bbox=ours("CIoU")), "model.bbox_head.loss_iou"),
        ("mmdet::ddod/ddod_r50_fpn_1x_coco.py", head(loss_iou=ours("CIoU")), "bbox_head.loss_bbox"),
        ("mmdet::ddod/ddod_r50_fpn_1x_coco.py", head(reg_decoded_bbox=True), "bbox=False"),
        ("mmdet::yolo/yolov3_d53_8xb8-320-273e_coco.py", SNIPPET, "mmdet_diou.YOLOV3Head"),
        (YOLOX, head(loss_bbox=ours("CIoU", reduction="mean")), "reduction='sum'"),
        (YOLOX, "model = dict(test_cfg=dict(max_per_img=5))", "no such setting"),
        (RETINANET, head(loss_bbox=ours("CIoU"), reg_decoded_bbox=False), "bbox=True"),
        (RTMDET, head(loss_bbox=ours("MSE")), "feeds its loss boxes"),
    ],
)
def test_a_setting_that_would_do_nothing_or_harm_is_refused(base, line, cure, tmp_path):
    with pytest.raises(UserError, match=cure):
        load_users(base, line, tmp_path)


def test_a_variable_is_no_option():
    with pytest.raises(UserError, match=r"Did you mean 'train_cfg\.max_epochs'"):
        load_config(RTMDET, {"max_epochs": 3})


def test_variables_that_are_used_pass(tmp_path):
    mine = f"nms = {NMS}\nlr = 0.1\nmodel = dict(test_cfg=dict(nms=nms))\n"
    mine += "optim_wrapper = dict(optimizer=dict(lr=lr / 2))"
    assert load_users(OURS[2], mine, tmp_path).model.test_cfg.rcnn.nms.iou_threshold == 0.3


@pytest.mark.slow
def test_every_config_of_mmdetections_passes_as_a_users_own(tmp_path):
    """Printed whole, so that all of its keys, the idle ones too, count as the user's."""
    refused, checked = [], 0
    for path in sorted(find.configs_of("mmdet").glob("[!_]*/**/*.py")):
        try:
            written = read_file(path)
        except UserError:
            continue  # its base is missing from mmdet's own package
        if "model" not in written or "custom_imports" in written:
            continue
        (tmp_path / "mine.py").write_text(written.pretty_text, "utf-8")
        try:
            changed = changed_keys(written.to_dict(), load_config(tmp_path / "mine.py").to_dict())
            refused += [f"{path.name}: {key} was changed" for key in changed]
            checked += 1
        except UserError as error:
            refused.append(f"{path.name}: {error}")
    assert not refused, "\n".join(refused)
    assert checked > 700


def plain_runner(base, line, folder, data=None):
    cfg = Config.fromfile(users_file(base, line, folder))
    parts = {}
    if data:
        whole = resolve("ssd_ciou_mini", data)
        parts = {key: whole[key] for key in ("train_dataloader", "train_cfg", "optim_wrapper")}
    return Runner(cfg.model, str(folder), default_scope="mmdet", log_level="ERROR", **parts)


def test_the_snippet_takes_effect_under_a_plain_runner(tmp_path):
    roi_head = plain_runner(OURS[2], SNIPPET, tmp_path).model.roi_head
    assert type(roi_head.bbox_head.loss_bbox).__name__ == "CIoULoss"
    assert roi_head.test_cfg.nms.iou_threshold == 0.3


GIOU = ours("GIoU", _delete_=True)
SMALL_DETR = "backbone=dict(init_cfg=None), encoder=dict(num_layers=1), decoder=dict(num_layers=1)"


@pytest.mark.parametrize(
    ("base", "model", "cure"),
    [
        (OURS[2], f"rpn_head=dict(type='RPNHead', loss_bbox={GIOU})", "True to model.rpn_head"),
        (
            OURS[2],
            f"roi_head=dict(bbox_head=dict(type='Shared2FCBBoxHead', loss_bbox={GIOU}))",
            "reg_decoded_bbox=True to model.roi_head.bbox_head",
        ),
        (YOLOX, f"bbox_head=dict(loss_bbox={GIOU})", "reduction='sum'"),
        (DETR, f"{SMALL_DETR}, bbox_head=dict(loss_bbox={GIOU})", "loss_iou"),
        (DETR, f"{SMALL_DETR}, test_cfg=dict(nms={NMS})", "no NMS"),
    ],
)
def test_a_plain_runner_refuses_what_it_would_get_wrong(base, model, cure, shapes_folder, tmp_path):
    with pytest.raises(UserError, match=cure):
        plain_runner(base, f"model = dict({model})", tmp_path, shapes_folder).train()


def test_a_shorter_run_keeps_the_shape_of_its_schedule(tmp_path):
    by_option = load_config(RTMDET, {"train_cfg.max_epochs": 30})
    for cfg in (by_option, load_users(RTMDET, "train_cfg = dict(max_epochs=30)", tmp_path)):
        cosine = cfg.param_scheduler[1]
        assert (cosine.begin, cosine.end, cosine.T_max) == (15, 30, 15)
        assert cfg.custom_hooks[1].switch_epoch == cfg.train_cfg.dynamic_intervals[0][0] == 28
        assert "rescaled to 30" in cfg.reading_notes[0]
    yolox = load_config(YOLOX, {"train_cfg.max_epochs": 60})
    assert [(each.begin, each.end) for each in yolox.param_scheduler] == [(0, 1), (1, 57), (57, 60)]
    assert yolox.custom_hooks[0].num_last_epochs == 3


@pytest.mark.parametrize("base", [RTMDET, YOLOX, RETINANET])
@pytest.mark.parametrize("epochs", [1, 2, 7, 1000])
def test_each_phase_of_a_rescaled_schedule_lies_in_the_run(base, epochs):
    schedulers = load_config(base, {"train_cfg.max_epochs": epochs}).param_scheduler
    assert all(0 <= each.begin < each.end <= epochs for each in schedulers if each.by_epoch)


def test_a_rescaled_warm_up_keeps_a_hundred_steps(shapes_folder):
    options = {"train_cfg.max_epochs": 60, "train_dataloader.batch_size": 2}  # 10 steps an epoch
    phases = resolve(YOLOX, shapes_folder, options).param_scheduler
    assert [(each.begin, each.end) for each in phases] == [(0, 10), (10, 57), (57, 60)]


def test_a_class_count_that_the_data_contradicts_is_refused(shapes_folder):
    with pytest.raises(UserError, match="there are 3 classes"):
        resolve("ssd_ciou_mini", shapes_folder, {"model.bbox_head.num_classes": 5})


def test_a_schedule_of_the_users_own_is_kept(tmp_path):
    mine = "param_scheduler = [dict(type='MultiStepLR', milestones=[2], end=12)]"
    cfg = load_users(RETINANET, mine, tmp_path, {"train_cfg.max_epochs": 3})
    assert at(cfg, "param_scheduler.0.milestones") == [2]


@pytest.mark.parametrize(("epochs", "steps"), [(10, 100), (300, 300), (1000, 500)])
def test_a_warm_up_for_coco_is_cut_to_a_tenth_of_a_small_run(epochs, steps, shapes_folder):
    cfg = resolve(RETINANET, shapes_folder, {"train_cfg.max_epochs": epochs})  # 10 steps an epoch
    assert cfg.param_scheduler[0].end == steps


def test_longer_side_scales_every_size_once(tmp_path):
    cfg = load_config(RTMDET, {"longer_side": 160})
    steps = {step.type: step for step in cfg.train_dataloader.dataset.pipeline}
    assert steps["RandomResize"].scale == (320, 320)
    assert steps["CachedMosaic"].img_scale == steps["Pad"].size == (160, 160)
    assert "640" not in repr([cfg.train_dataloader, cfg.test_dataloader, cfg.custom_hooks])
    (tmp_path / "saved.py").write_text(cfg.pretty_text)
    assert load_config(tmp_path / "saved.py").to_dict() == cfg.to_dict()
    for base, side, cure in ((RTMDET, 150, "multiple of 32"), (OURS[0], 160, "input_pixels")):
        with pytest.raises(UserError, match=cure):
            load_config(base, {"longer_side": side})
