"""Whatever way a config names and joins its data, a label is one class and no split leaks."""

import shutil

import numpy as np
import pytest
import torch
from mmdet.registry import DATASETS, METRICS
from mmengine.registry import DefaultScope
from PIL import Image

from mmdet_diou.config.binding import reported_truth
from mmdet_diou.config.loaders import dataset_configs, listed_metrics
from mmdet_diou.config.resolve import resolve
from mmdet_diou.config.text import render
from mmdet_diou.datasets.source import Source
from mmdet_diou.errors import UserError
from tests.annotations.samples import CAT, DOG, coco_json, write, write_coco, write_voc

WIDTHS = {CAT[3] - CAT[1]: "cat", DOG[3] - DOG[1]: "dog"}
SAVE_BEST = {"default_hooks.checkpoint.save_best": "coco/AP"}


def coco_set(root, split, count=2, categories=(("cat", 1), ("dog", 2)), kind="CocoDataset"):
    content = coco_json([f"{split}{n}.jpg" for n in range(count)], categories)
    write_coco(root / f"{split}.json", root / split, content)
    return dict(
        type=kind,
        data_root=str(root),
        ann_file=f"{split}.json",
        data_prefix=dict(img=split),
        metainfo=dict(classes=("dog", "cat")),
        test_mode=split != "train",
    )


def config_with(folder, train, val, test=None, **options):
    loaders = {
        f"{stage}_dataloader": dict(dataset=dict(keys, _delete_=True))
        for stage, keys in dict(train=train, val=val, test=test or val).items()
    }
    metric = dict(_delete_=True, type="mmdet_diou.CocoMetric")
    settings = dict(_base_="mmdet_diou::ssd/ssd_ciou_mini.py", fit_to_data=None, **loaders)
    settings |= dict(val_evaluator=metric, test_evaluator=metric)
    return resolve(write(folder / "mine.py", render(settings)), **options)


def built(cfg, stage):
    with DefaultScope.overwrite_default_scope("mmdet"):
        return DATASETS.build(cfg[f"{stage}_dataloader"].dataset)


def named_objects(dataset):
    """The class that each box is labelled as, beside the class that its width shows it to be."""
    classes = dataset.metainfo["classes"]
    return {
        (classes[each["bbox_label"]], WIDTHS[each["bbox"][2] - each["bbox"][0]])
        for index in range(len(dataset))
        for each in dataset.get_data_info(index)["instances"]
    }


def images(cfg, stage):
    paths = Source.from_config(dataset_configs(cfg)[stage]).load().image_paths
    return {path.read_bytes() for path in paths}


def test_joined_sets_with_classes_of_their_own_share_their_labels(tmp_path):
    dogs = write_voc(tmp_path / "dogs", dict.fromkeys("abc", (DOG,)), train="ab", test="c")
    cats = write_voc(tmp_path / "cats", dict.fromkeys("def", (CAT,)), train="de", test="f")
    first, second = (dict(type="mmdet_diou.VOCDataset", data_root=str(p)) for p in (dogs, cats))
    repeated = dict(type="RepeatDataset", times=2, dataset=second)
    joined = dict(type="ConcatDataset", datasets=[first, repeated])
    cfg = config_with(tmp_path, joined, second | dict(test_mode=True))
    assert named_objects(built(cfg, "train")) == {("cat", "cat"), ("dog", "dog")}
    assert reported_truth(cfg).classes == ("dog", "cat")
    assert cfg.model.bbox_head.num_classes == 2
    with pytest.raises(UserError, match="joins 2 data sets"):
        config_with(tmp_path, first, joined | dict(datasets=[second | dict(split="test")] * 2))


def test_stock_files_in_different_orders_share_their_labels(tmp_path):
    train = coco_set(tmp_path, "train")
    val = coco_set(tmp_path, "val", categories=(("dog", 2), ("cat", 1)))
    cfg = config_with(tmp_path, train, val)
    data = built(cfg, "test")
    for dataset in (built(cfg, "train"), data):
        assert dataset.metainfo["classes"] == reported_truth(cfg).classes == ("cat", "dog")
        assert named_objects(dataset) == {("cat", "cat"), ("dog", "dog")}
    assert perfect_score(listed_metrics(cfg.test_evaluator)[-1], data) == 1


def perfect_score(metric_keys, dataset):
    metric = METRICS.build(metric_keys)
    metric.dataset_meta = dataset.metainfo
    for image in map(dataset.get_data_info, range(len(dataset))):
        boxes, labels = ([o[key] for o in image["instances"]] for key in ("bbox", "bbox_label"))
        found = dict(bboxes=torch.tensor(boxes), labels=torch.tensor(labels))
        metric.process(None, [image | dict(pred_instances=found | dict(scores=torch.ones(2)))])
    return metric.evaluate(len(dataset))["coco/AP"]


def test_a_metric_with_a_renumbered_file_goes_by_names_and_the_images_given(tmp_path):
    keys = coco_set(tmp_path, "val", 4, kind="mmdet_diou.CocoDataset")
    other = coco_json([f"val{n}.jpg" for n in (3, 2, 1, 0)], (("dog", 7), ("cat", 9)))
    other["annotations"][0]["bbox"] = [1, 1, 5, 5]  # in val3.jpg, which is not given
    metric = dict(type="mmdet_diou.CocoMetric", ann_file=str(write(tmp_path / "x.json", other)))
    assert perfect_score(metric, DATASETS.build(keys | dict(indices=2))) == 1


@pytest.mark.parametrize("asked", [dict(tuning=True), dict(options=SAVE_BEST)])
@pytest.mark.parametrize("has_val", [True, False])
def test_what_chooses_never_sees_a_reported_image(tmp_path, asked, has_val):
    train, val, test = (
        coco_set(tmp_path, split, 12, kind="mmdet_diou.CocoDataset")
        for split in ("train", "val", "test")
    )
    reported = images(config_with(tmp_path, train, test), "test")
    cfg = config_with(tmp_path, train, val if has_val else test, test, **asked)
    trained, chosen_by = images(cfg, "train"), images(cfg, "val")
    assert trained and chosen_by and not trained & chosen_by
    assert not reported & (trained | chosen_by)
    assert len(trained) == 12 if has_val else len(trained | chosen_by) == 12
    assert images(cfg, "test") == (chosen_by if "tuning" in asked else reported)


@pytest.mark.parametrize(
    "options",
    [SAVE_BEST, {"custom_hooks": [dict(type="EarlyStoppingHook", monitor="voc/AP")]}],
)
def test_a_saved_config_that_comes_to_choose_gets_validation_data(tmp_path, shapes_folder, options):
    saved = write(tmp_path / "config.py", resolve("ssd_ciou_mini", shapes_folder).pretty_text)
    cfg = resolve(saved, options=options)
    assert not images(cfg, "val") & (images(cfg, "test") | images(cfg, "train"))


def test_choosing_by_the_reported_split_is_refused_where_it_is_asked_for(shapes_folder):
    with pytest.raises(UserError, match="would go by the split 'test'"):
        resolve(
            "ssd_ciou_mini", shapes_folder, SAVE_BEST | {"val_dataloader.dataset.split": "test"}
        )


def test_a_training_split_that_is_named_outright_loses_its_copies_too(tmp_path):
    root = write_voc(tmp_path, "abcd", mine="abc", test="d")
    shutil.copy(root / "JPEGImages/d.jpg", root / "JPEGImages/a.jpg")
    cfg = resolve("ssd_ciou_mini", root, {"train_dataloader.dataset.split": "mine"})
    assert len(images(cfg, "train") - images(cfg, "test")) == len(images(cfg, "train")) == 2


def test_a_stock_data_set_cannot_tune_on_the_reported_file(tmp_path):
    with pytest.raises(UserError, match="would go by the reported images"):
        config_with(tmp_path, coco_set(tmp_path, "train"), coco_set(tmp_path, "val"), tuning=True)


def test_data_gives_a_mask_detector_a_reader_that_keeps_masks(tmp_path):
    for split in ("train", "valid"):
        folder = tmp_path / "data" / split
        write_coco(folder / "_annotations.coco.json", folder, coco_json())
    cfg = resolve("mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", tmp_path / "data")
    assert named_objects(built(cfg, "test")) == {("cat", "cat"), ("dog", "dog")}
    heads = cfg.model.roi_head
    assert heads.bbox_head.num_classes == heads.mask_head.num_classes == 2
    with pytest.raises(UserError, match="trains on masks"):
        voc = write_voc(tmp_path / "voc", "ab", train="a", test="b")
        resolve("mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", voc)


def test_an_rpn_keeps_its_one_class(shapes_folder):
    model = resolve(
        "mmdet::faster_rcnn/faster-rcnn_r50_fpn_fcos-rpn_1x_coco.py", shapes_folder
    ).model
    assert (model.rpn_head.num_classes, model.roi_head.bbox_head.num_classes) == (1, 3)


@pytest.mark.parametrize(
    ("loss", "option", "expected"),
    [("NWD", "constant", 2 * (480**0.5 + 900**0.5) / 2), ("MPDIoU", "image_size", (128, 96))],
)
def test_a_formula_in_pixels_is_measured_in_the_input(tmp_path, loss, option, expected):
    root, key = write_voc(tmp_path, "ab", train="a", test="b"), "model.bbox_head.loss_bbox"
    options = {f"{key}.type": f"mmdet_diou.{loss}Loss"}
    options["train_dataloader.dataset.pipeline.2.scale"] = (128, 96)
    nms = dict(type="mmdet_diou.DIoUNMS", kind=loss.lower(), iou_threshold=0.5)
    cfg = resolve("ssd_ciou_mini", root, options | {"model.test_cfg.nms": nms})
    assert cfg.model.test_cfg.nms[option] == pytest.approx(np.divide(expected, 2), rel=0.01)
    assert cfg.model.bbox_head.loss_bbox[option] == pytest.approx(expected, rel=0.01)
    assert cfg.test_dataloader.dataset.pipeline[1].scale == (128, 96)
    given = 7.0 if loss == "NWD" else (7, 7)
    cfg = resolve("ssd_ciou_mini", root, options | {f"{key}.{option}": given})
    assert cfg.model.bbox_head.loss_bbox[option] == given


def test_files_of_16_bits_share_the_training_sets_scale(tmp_path):
    stages = {}
    for split, white in (("train", 4000), ("val", 1000)):
        names = [f"{n}.png" for n in range(2)]
        stages[split] = dict(type="mmdet_diou.CocoDataset", test_mode=split == "val")
        stages[split]["ann_file"] = str(write(tmp_path / split / "x.json", coco_json(names)))
        for shift, name in enumerate(names):
            ramp = np.linspace(0, white, 48 * 64).reshape(48, 64).astype(np.uint16)
            Image.fromarray(np.roll(ramp, shift)).save(tmp_path / split / name)
    cfg = config_with(tmp_path, **stages)
    train, test = (built(cfg, s).get_data_info(0)["image_file"].read() for s in ("train", "test"))
    assert test.max() == pytest.approx(train.max() / 4, abs=3)
