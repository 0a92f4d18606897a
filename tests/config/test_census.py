"""One config from each box-detector folder of MMDetection's, with CIoU swapped in.

Each takes a training step and predicts, or is refused with its cause.
"""

import importlib.util
import json
import math
import random
import re

import numpy as np
import pytest
import torch
from mmengine.logging import MessageHub
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import Runner

from mmdet_diou.config import edit, find
from mmdet_diou.config.heads import final_heads
from mmdet_diou.config.probe import watch_losses
from mmdet_diou.config.resolve import resolve
from mmdet_diou.engine import run
from mmdet_diou.errors import UserError
from mmdet_diou.formulas import formula, log, maximum
from tests.config.shrinking import data_with_masks, shrunk

TRAIN = """
atss/atss_r50_fpn_1x_coco
autoassign/autoassign_r50-caffe_fpn_1x_coco
carafe/faster-rcnn_r50_fpn-carafe_1x_coco
cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco
cascade_rpn/cascade-rpn_faster-rcnn_r50-caffe_fpn_1x_coco
centernet/centernet-update_r50-caffe_fpn_ms-1x_coco
cityscapes/faster-rcnn_r50_fpn_1x_cityscapes
condinst/condinst_r50_fpn_ms-poly-90k_coco_instance
conditional_detr/conditional-detr_r50_8xb2-50e_coco
dab_detr/dab-detr_r50_8xb2-50e_coco
dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco
dcnv2/faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco
ddod/ddod_r50_fpn_1x_coco
ddq/ddq-detr-4scale_r50_8xb2-12e_coco
deepfashion/mask-rcnn_r50_fpn_15e_deepfashion
deformable_detr/deformable-detr_r50_16xb2-50e_coco
detectors/cascade-rcnn_r50-sac_1x_coco
detr/detr_r18_8xb2-500e_coco
dino/dino-4scale_r50_8xb2-12e_coco
double_heads/dh-faster-rcnn_r50_fpn_1x_coco
dsdl/coco
dyhead/atss_r50_fpn_dyhead_1x_coco
efficientnet/retinanet_effb3_fpn_8xb4-crop896-1x_coco
empirical_attention/faster-rcnn_r50-attn0010_fpn_1x_coco
faster_rcnn/faster-rcnn_r50_fpn_giou_1x_coco
fcos/fcos_r50-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco
fpg/retinanet_r50_fpg-chn128_crop640_50e_coco
fsaf/fsaf_r50_fpn_1x_coco
gcnet/mask-rcnn_r50-gcb-r16-c3-c5_fpn_1x_coco
gfl/gfl_r50_fpn_1x_coco
ghm/retinanet_r50_fpn_ghm-1x_coco
gn/mask-rcnn_r50_fpn_gn-all_2x_coco
gn+ws/faster-rcnn_r50_fpn_gn-ws-all_1x_coco
groie/faste-rcnn_r50_fpn_groie_1x_coco
guided_anchoring/ga-retinanet_r50_fpn_1x_coco
hrnet/fcos_hrnetv2p-w18-gn-head_4xb4-1x_coco
htc/htc-without-semantic_r50_fpn_1x_coco
ld/ld_r18-gflv1-r101_fpn_1x_coco
legacy_1.x/retinanet_r50_fpn_1x_coco_v1
libra_rcnn/libra-faster-rcnn_r50_fpn_1x_coco
lvis/mask-rcnn_r50_fpn_sample1e-3_ms-1x_lvis-v1
mask_rcnn/mask-rcnn_r50_fpn_1x_coco
ms_rcnn/ms-rcnn_r50_fpn_1x_coco
nas_fcos/nas-fcos_r50-caffe_fpn_nashead-gn-head_4xb4-1x_coco
nas_fpn/retinanet_r50_nasfpn_crop640-50e_coco
objects365/retinanet_r50_fpn_1x_objects365v1
openimages/retinanet_r50_fpn_32xb2-1x_openimages
pafpn/faster-rcnn_r50_pafpn_1x_coco
pascal_voc/retinanet_r50_fpn_1x_voc0712
point_rend/point-rend_r50-caffe_fpn_ms-1x_coco
pvt/retinanet_pvtv2-b0_fpn_1x_coco
queryinst/queryinst_r50_fpn_1x_coco
regnet/retinanet_regnetx-800MF_fpn_1x_coco
reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco
res2net/faster-rcnn_res2net-101_fpn_2x_coco
resnest/faster-rcnn_s50_fpn_syncbn-backbone+head_ms-range-1x_coco
resnet_strikes_back/retinanet_r50-rsb-pre_fpn_1x_coco
retinanet/retinanet_r18_fpn_1x_coco
scratch/faster-rcnn_r50-scratch_fpn_gn-all_6x_coco
seesaw_loss/mask-rcnn_r50_fpn_seesaw-loss_random-ms-2x_lvis-v1
selfsup_pretrain/mask-rcnn_r50-swav-pre_fpn_1x_coco
simple_copy_paste/mask-rcnn_r50_fpn_rpn-2conv_4conv1fc_syncbn-all_32xb2-ssj-scp-90k_coco
sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco
ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco
strong_baselines/mask-rcnn_r50_fpn_rpn-2conv_4conv1fc_syncbn-all_lsj-50e_coco
swin/retinanet_swin-t-p4-w7_fpn_1x_coco
tood/tood_r50_fpn_1x_coco
tridentnet/tridentnet_r50-caffe_1x_coco
v3det/fcos_r50_fpn_8x4_sample1e-3_mstrain_v3det_2x
vfnet/vfnet_r50_fpn_1x_coco
wider_face/retinanet_r50_fpn_1x_widerface
yolact/yolact_r50_1xb8-55e_coco
yolof/yolof_r50-c5_8xb8-1x_coco
rtmdet/rtmdet_tiny_8xb32-300e_coco
yolox/yolox_tiny_8xb8-300e_coco
""".split()  # noqa: SIM905
REFUSED = {
    "albu_example/mask-rcnn_r50_fpn_albu-1x_coco": "albumentations",
    "boxinst/boxinst_r50_fpn_ms-90k_coco": "skimage",
    "centripetalnet/centripetalnet_hourglass104_16xb6-crop511-210e-mstest_coco": "corners",
    "convnext/mask-rcnn_convnext-t-p4-w7_fpn_amp-ms-crop-3x_coco": "mmpretrain",
    "cornernet/cornernet_hourglass104_8xb6-210e-mstest_coco": "corners",
    "crowddet/crowddet-rcnn_r50_fpn_8xb2-30e_crowdhuman": "two predictions",
    "dynamic_rcnn/dynamic-rcnn_r50_fpn_1x_coco": "beta",
    "fast_rcnn/fast-rcnn_r50_fpn_1x_coco": "proposals",
    "foveabox/fovea_r50_fpn_4xb4-1x_coco": "logarithms",
    "free_anchor/freeanchor_r50_fpn_1x_coco": "likelihood",
    "glip/glip_atss_swin-t_a_fpn_dyhead_16xb2_ms-2x_funtune_coco": "transformers",
    "grid_rcnn/grid-rcnn_r50_fpn_gn-head_1x_coco": "with_reg=False",
    "grounding_dino/grounding_dino_r50_scratch_8xb2_1x_coco": "transformers",
    "instaboost/mask-rcnn_r50_fpn_instaboost-4x_coco": "instaboostfast",
    "lad/lad_r50-paa-r101_fpn_2xb8_coco_1x": "sklearn",
    "misc/d2_retinanet_r50-caffe_fpn_ms-90k_coco": "no box loss",
    "mm_grounding_dino/coco/grounding_dino_swin-t_finetune_16xb4_1x_coco": "transformers",
    "paa/paa_r50_fpn_1x_coco": "sklearn",
    "pisa/faster-rcnn_r50_fpn_pisa_1x_coco": "PISA",
    "rpn/rpn_r50_fpn_1x_coco": "no box loss",
    "sabl/sabl-retinanet_r50_fpn_1x_coco": "buckets",
    "scnet/scnet_r50_fpn_1x_coco": "semantic",
    "soft_teacher/soft-teacher_faster-rcnn_r50-caffe_fpn_180k_semi-0.1-coco": "no box loss",
    "timm_example/retinanet_timm-tv-resnet50_fpn_1x_coco": "mmpretrain",
    "yolo/yolov3_mobilenetv2_8xb24-320-300e_coco": "mmdet_diou.YOLOV3Head",
}
PACKAGES = ("albumentations", "instaboostfast", "mmpretrain", "skimage", "sklearn", "transformers")
NOT_BOX_DETECTORS = {
    *("_base_", "common", "reid"),
    *("bytetrack", "deepsort", "masktrack_rcnn", "ocsort", "qdtrack", "sort", "strongsort"),
    *("mask2former", "mask2former_vis", "maskformer", "panoptic_fpn", "solo", "solov2"),
}
IN_EVERY_RUN = ("cascade_rcnn", "detr", "yolox", "pisa", "sabl")


def cases(names):
    return [
        pytest.param(name, id=folder, marks=[pytest.mark.slow] * (folder not in IN_EVERY_RUN))
        for name in names
        for folder in [name.partition("/")[0]]
    ]


@formula
def census_log_iou(pair):
    return -log(maximum(pair.iou, 1e-6))


@formula
def census_square_iou(pair):
    return 1 - maximum(pair.iou, 1e-16) ** 2


def our_equal(loss):
    """Our loss that computes what mmdet's does. Where we have none, mmdet's own."""
    weight = {"loss_weight": loss["loss_weight"]}
    match loss["type"].removeprefix("mmdet_diou."):
        case "L1Loss":
            return dict(weight, type="mmdet_diou.SmoothL1Loss", beta=0.0)
        case "SmoothL1Loss":
            return dict(weight, type="mmdet_diou.SmoothL1Loss", beta=loss.get("beta", 1.0))
        case "GIoULoss":
            return dict(weight, type="mmdet_diou.GIoULoss")
        case "IoULoss":
            kind = f"census_{loss.get('mode', 'log')}_iou"
            return dict(weight, type="mmdet_diou.FormulaLoss", kind=kind)
    return loss


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return data_with_masks(tmp_path_factory.mktemp("census") / "data")


def seed():
    for source in (random.seed, np.random.seed, torch.manual_seed):
        source(0)


def one_step(cfg):
    """The losses and gradients of the first batch, from the same start for any box loss."""
    seed()
    MessageHub.get_current_instance().update_info_dict({"epoch": 0, "iter": 0})
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = revert_sync_batchnorm(MODELS.build(cfg.copy().model))
        model.train()
        model.init_weights()
        batch = next(iter(Runner.build_dataloader(cfg.train_dataloader, seed=0)))
        total, losses = model.parse_losses(
            model(**model.data_preprocessor(batch, True), mode="loss")
        )
    total.backward()
    gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    return {key: value.item() for key, value in losses.items()}, torch.cat(gradients)


def resolved(name, data, folder):
    path = shrunk(f"{name}.py", folder)
    by_steps = "max_iters" in re.findall(r"train_cfg = dict\(.*?(max_\w+)", path.read_text(), re.S)
    return resolve(path, data, {f"train_cfg.{'max_iters' if by_steps else 'max_epochs'}": 1})


def with_loss(cfg, loss):
    cfg = cfg.copy()
    edit.set_box_loss(cfg, loss)
    return cfg


def with_ciou(cfg):
    ciou = {"type": "mmdet_diou.CIoULoss"}
    return with_loss(cfg, {**ciou, "loss_weight": edit.default_weight(cfg, ciou)})


@pytest.mark.parametrize("name", cases([*TRAIN, *(n for n in REFUSED if REFUSED[n] == "sklearn")]))
def test_it_trains_rightly_with_ciou(name, data, tmp_path):
    if name in REFUSED:
        pytest.importorskip(REFUSED[name])
    own = resolved(name, data, tmp_path)
    own_losses, own_gradients = one_step(own)
    losses, gradients = one_step(with_loss(own, our_equal(edit.own_box_loss(own))))
    assert losses == pytest.approx(own_losses, rel=1e-3)
    assert any(re.search(r"loss.*(bbox|iou|pts|pos)", key) and losses[key] > 0 for key in losses)
    assert (gradients - own_gradients).norm() < 2e-3 * own_gradients.norm()

    cfg = with_ciou(own)
    head = final_heads(cfg)[-1]
    family, is_listed = head.record()
    seen = watch_losses(cfg.model, head.key, "mmdet")
    assert is_listed
    assert {key: seen[key] for key in family.keys} == dict.fromkeys(family.keys, family.unit)

    metrics = run.train(cfg, tmp_path / "run")
    (epoch,) = json.loads((tmp_path / "run" / "history.json").read_text())
    assert 0 < epoch["loss"] < math.inf
    assert list(metrics["per_class"]) == ["bolt", "nut"]
    assert json.loads((tmp_path / "run" / "detections.json").read_text())


@pytest.mark.parametrize("name", cases(REFUSED))
def test_it_is_refused_with_its_cause(name, data, tmp_path):
    if REFUSED[name] in PACKAGES and importlib.util.find_spec(REFUSED[name]):
        pytest.skip("The package that it needs is installed.")
    with pytest.raises(UserError, match=REFUSED[name]):
        run.train(with_ciou(resolved(name, data, tmp_path)), tmp_path / "run")


def test_the_census_and_its_table_have_every_folder():
    folders = {path.name for path in find.configs_of("mmdet").iterdir() if path.is_dir()}
    trained, refused = ({name.partition("/")[0] for name in each} for each in (TRAIN, REFUSED))
    assert trained | refused == folders - NOT_BOX_DETECTORS - {"__pycache__"}
    page = (find.ROOT.parent / "docs" / "detectors.md").read_text("utf-8")
    tables = page.partition("### Those that train")[2].split("### Those that are refused")
    assert [set(re.findall(r"`([\w.+]+)`", each)) & folders for each in tables] == [
        trained,
        refused,
    ]
