import pytest
from mmengine.config import Config

from mmdet_diou.config.loaders import dataset_configs
from mmdet_diou.config.resolve import resolve
from mmdet_diou.engine import run
from mmdet_diou.errors import UserError
from tests.annotations.samples import coco_json, voc_xml, write, write_coco, write_image, write_voc
from tests.datasets.test_detection import build

ONE_EPOCH = {"train_cfg.max_epochs": 1}


def coco_root(root):
    for split in ("train2017", "val2017"):
        write_coco(root / f"annotations/instances_{split}.json", root / split, coco_json())
    return root


def test_a_voc_config_takes_coco_data_with_no_edit(tmp_path):
    cfg = resolve("ssd_ciou_voc", coco_root(tmp_path))
    assert [keys.split for keys in dataset_configs(cfg).values()] == ["train2017", *["val2017"] * 2]
    assert cfg.model.bbox_head.num_classes == 2
    assert cfg.test_evaluator == dict(type="mmdet_diou.CocoMetric")


def test_a_vocdevkit_gives_07_and_12_to_train_on_and_07_to_test_on(tmp_path):
    write_voc(tmp_path / "VOC2007", "abc", trainval="ab", test="c")
    write_voc(tmp_path / "VOC2012", "de", trainval="de")
    cfg = resolve("yolov3_ciou_voc", tmp_path)
    images = {
        stage: [
            sample["img_id"] for sample in build(data_root=k.data_root, split=k.split, pipeline=[])
        ]
        for stage, k in dataset_configs(cfg).items()
    }
    assert (images["train"], images["test"]) == (list("abde"), ["c"])
    assert cfg.test_evaluator.protocol == "voc12"


@pytest.mark.parametrize("base", ["ssd/ssd300_coco.py", "pascal_voc/ssd300_voc0712.py"])
def test_a_stock_configs_wrapped_data_sets_are_replaced(base, tmp_path):
    config = write(tmp_path / "mine.py", f"_base_ = 'mmdet::{base}'")
    cfg = resolve(config, write_voc(tmp_path / "data", "ab", train="a", test="b"))
    assert cfg.train_dataloader.dataset.type == "RepeatDataset"
    assert cfg.train_dataloader.dataset.dataset.type == "mmdet_diou.VOCDataset"
    assert cfg.train_dataloader.dataset.dataset.pipeline[-1].type == "PackDetInputs"


def test_a_stock_data_set_and_metric_train_and_agree_with_ours(tmp_path):
    root = coco_root(tmp_path / "data")
    cfg = Config(resolve("ssd_ciou_mini", root, {"train_cfg.max_epochs": 30}).to_dict())
    for stage, keys in dataset_configs(cfg).items():
        cfg[f"{stage}_dataloader"].dataset = dict(
            type="CocoDataset",
            data_root=str(root),
            ann_file=f"annotations/instances_{keys.split}.json",
            data_prefix=dict(img=keys.split),
            metainfo=dict(classes=("dog", "cat")),  # not the file's order
            pipeline=keys.pipeline,
        )
    cfg.val_evaluator = cfg.test_evaluator = dict(
        type="CocoMetric", ann_file=str(root / "annotations/instances_val2017.json")
    )
    cfg.train_cfg.val_interval = 30
    cfg.default_hooks.checkpoint.interval = 30
    cfg.dump(tmp_path / "stock.py")
    metrics = run.train(resolve(tmp_path / "stock.py"), tmp_path / "run")
    assert metrics["AP"] > 0.01
    assert f"coco/bbox_mAP: {metrics['AP']:.3f}" in (tmp_path / "run/train.log").read_text()


def test_one_named_class_trains(tmp_path):
    cfg = resolve(
        "faster_rcnn_ciou_mini", coco_root(tmp_path / "data"), {"classes": "cat", **ONE_EPOCH}
    )
    assert list(run.train(cfg, tmp_path / "run")["per_class"]) == ["cat"]


def test_a_missing_image_stops_the_run_before_it_starts(tmp_path):
    (coco_root(tmp_path) / "val2017" / "b.jpg").unlink()
    with pytest.raises(UserError, match=r"b\.jpg"):
        resolve("ssd_ciou_mini", tmp_path)


def test_input_and_anchors_follow_the_training_split_alone(tmp_path):
    def write_tall_images(test_box):
        for name, box in (("a", (1, 1, 61, 61)), ("b", (1, 1, 481, 481)), ("c", test_box)):
            xml = voc_xml([("cat", *box)], f"{name}.jpg", (600, 1200))
            write(tmp_path / f"Annotations/{name}.xml", xml)
            write_image(tmp_path / f"JPEGImages/{name}.jpg", (600, 1200))
        return resolve("ssd_ciou_mini", tmp_path)

    write_voc(tmp_path, "abc", train="ab", test="c")
    cfg = write_tall_images((1, 1, 9, 9))
    assert cfg.test_dataloader.dataset.pipeline[1].scale == (160, 320)
    sizes = cfg.model.bbox_head.anchor_generator.min_sizes
    assert (sizes[0], sizes[-1]) == pytest.approx((16, 128), rel=0.05)
    assert write_tall_images((1, 1, 599, 1199)).model == cfg.model


def test_anchors_given_outright_are_kept(shapes_folder):
    key, sizes = "model.bbox_head.anchor_generator.min_sizes", [1, 2, 3, 4]
    cfg = resolve("ssd_ciou_mini", shapes_folder, {key: sizes})
    assert cfg.model.bbox_head.anchor_generator.min_sizes == sizes
