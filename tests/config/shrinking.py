"""Make any of MMDetection's configs small enough for a step in a second, with no download."""

import json

import numpy as np
from PIL import Image

from mmdet_diou.config import find
from mmdet_diou.config.load import read_file
from mmdet_diou.config.nested import parts, walk

SIDE = 128
_WEIGHTS = ("pretrained", "teacher_ckpt", "load_from")
_COUNTS = dict(num_cp=0, num_queries=40, num_proposals=20, num_dn_queries=10, num=16)
_COUNTS |= dict(max_per_img=20, nms_pre=50, nms_post=20, max_num=20)

# So that a network of random weights gives detections, and mmdet can paste their masks.
_KEEP_ALL = dict(score_thr=0.0, min_bbox_size=-1, clip_border=True)


def _without_weights(cfg):
    for part in parts([cfg._cfg_dict]):
        part.update(dict.fromkeys(part.keys() & _WEIGHTS))
        if "checkpoint" in str(part.get("init_cfg")):
            part["init_cfg"] = None
        if part.get("type") == "BertModel":
            part["name"] = None


def _thin_backbone(model, prefix=""):
    """An eighth of the width, where nothing else in the model counts its channels."""
    backbone, neck = model.get(f"{prefix}backbone"), model.get(f"{prefix}neck")
    neck = neck[0] if isinstance(neck, list) else neck
    is_plain = backbone and backbone.type == "ResNet" and "GN" not in str(backbone.get("norm_cfg"))
    if is_plain and neck and not backbone.get("plugins"):
        backbone.update(base_channels=8, stem_channels=8, depth=min(backbone.depth, 50))
        widths = neck.in_channels
        neck.in_channels = widths // 8 if isinstance(widths, int) else [n // 8 for n in widths]


def _small_model(model):
    _thin_backbone(model)
    _thin_backbone(model, "teacher_")
    for key, part in list(walk({"model": model})):
        if not isinstance(part, dict):
            continue
        part.update({name: min(part[name], n) for name, n in _COUNTS.items() if name in part})
        if key.endswith(("encoder", "decoder")) and "num_layers" in part:
            part["num_layers"] = 2
        if "fc_out_channels" in part and part.get("type") != "MaskIoUHead":
            part["fc_out_channels"] = 32
        if part.get("conv_cfg") == {"type": "ConvAWS"}:
            part["conv_cfg"] = None  # it needs trained weights: random ones overflow
        part.update({name: value for name, value in _KEEP_ALL.items() if name in part})
    backbone = model.get("backbone") or {}
    if "norm_eval" in backbone and (backbone.get("norm_cfg") or {}).get("eps") != 0:
        # With random weights, a network overflows unless batch norm has their statistics.
        backbone.update(norm_eval=False, frozen_stages=0 if backbone.type == "EfficientNet" else -1)
        backbone.get("norm_cfg", {}).update(
            {"momentum": 1.0} if "BN" in str(backbone.get("norm_cfg")) else {}
        )
    if backbone.get("type") == "TridentResNet":  # which leaves its own layers' memory as it is
        backbone.init_cfg = dict(type="Kaiming", layer=["Conv2d", "TridentConv"])


def _small_inputs(cfg):
    square = (SIDE, SIDE)
    sizes = dict(scale=square, img_scale=square, crop_size=square, size=square, scales=[square])
    sizes |= dict(border=(-SIDE // 2,) * 2, random_size_range=square, ratio_range=(1.0, 1.0))
    places = [cfg[key] for key in cfg if key.endswith(("_dataloader", "custom_hooks"))]
    for step in parts([*places, cfg.model.get("data_preprocessor")]):
        if "type" in step:
            is_range = step.type == "RandomResize" and not step.get("ratio_range")
            step.update({key: value for key, value in sizes.items() if step.get(key)})
            step.update({"scale": [square, square]} if is_range else {})
    for key in cfg:
        if key.endswith("_dataloader") and cfg[key]:
            cfg[key].update(batch_size=2, num_workers=0, persistent_workers=False)


def shrunk(name, folder):
    """A user's whole copy of ``mmdet::name``."""
    cfg = read_file(find.find(f"mmdet::{name}"))
    _without_weights(cfg)
    _small_model(cfg.model)
    _small_inputs(cfg)
    if teacher := cfg.model.get("teacher_config"):
        cfg.model.teacher_config = str(shrunk(teacher.removeprefix("configs/"), folder))
    for wrapper in parts([cfg.get("train_dataloader")]):
        wrapper.update({"times": 1} if "times" in wrapper else {})
    cfg.default_hooks.checkpoint = None
    path = folder / name.rpartition("/")[2]
    path.write_text(cfg.pretty_text, "utf-8")
    return path


def data_with_masks(folder):
    """Two images to train on and one to test, each with two large objects."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 2), ("valid", 1)):
        (folder / split).mkdir(parents=True)
        images, objects = [], []
        for image in range(1, count + 1):
            pixels = rng.integers(0, 60, (SIDE, SIDE, 3), np.uint8)
            for label, (x, y, w, h) in enumerate([(9 + image, 14, 63, 70), (52, 47, 66, 45)], 1):
                pixels[y : y + h, x : x + w] = 110 * label
                outline = [x, y, x + w, y, x + w, y + h, x, y + h]
                place = dict(bbox=[x, y, w, h], area=w * h, segmentation=[outline], iscrowd=0)
                objects.append(dict(place, id=len(objects) + 1, image_id=image, category_id=label))
            Image.fromarray(pixels).save(folder / split / f"{split}{image}.png")
            images.append(dict(id=image, file_name=f"{split}{image}.png", width=SIDE, height=SIDE))
        classes = [dict(id=1, name="bolt"), dict(id=2, name="nut")]
        content = dict(info={}, images=images, annotations=objects, categories=classes)
        (folder / split / "_annotations.coco.json").write_text(json.dumps(content))
    return folder
