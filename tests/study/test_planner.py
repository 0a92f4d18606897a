import re
from functools import partial

import pytest

from mmdet_diou.config import edit
from mmdet_diou.config.find import find, shipped
from mmdet_diou.config.load import load_config
from mmdet_diou.config.resolve import resolve
from mmdet_diou.errors import UserError
from mmdet_diou.study.plan import by_run
from mmdet_diou.study.spec import read_study_file
from tests.study.support import planner_of

DETECTORS = ("yolov3", "ssd", "faster_rcnn")


@pytest.fixture
def planner(data, work_dir):
    return partial(planner_of, data=data, work_dir=work_dir)


def names(planner):
    return [row.name for row in planner.plan().rows]


def runs(planner):
    return [run for run, _ in by_run(planner.plan().reported)]


def test_the_promised_studies_are_shipped():
    presets = ("voc", "coco", "mini", "lite", "small")
    names = {f"{name}_{preset}" for name in DETECTORS for preset in presets}
    assert set(shipped("study")) == names | {"yolov3_voc_giou_paper"}


@pytest.mark.parametrize("detector", DETECTORS)
def test_a_run_is_the_shipped_config_of_its_loss(planner, data, tmp_path, detector):
    made = planner(f"{detector}_mini")
    assert names(made) == ["mse", "iou", "giou", "diou", "ciou", "ciou+diou"]
    assert len(runs(made)) == 15
    for run in runs(made)[-5:]:
        options = {"randomness.seed": 2, "threads": 1}
        alone = resolve(f"{detector}_{run.training.loss}_mini", data, options)
        assert made.config_of(run).to_dict() == alone.to_dict()
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("name", "size", "protocol", "plus_one"),
    [
        ("yolov3_voc", (608, 608), "voc12", True),
        ("yolov3_voc_giou_paper", (416, 416), "voc07", True),
        ("ssd_voc", (300, 300), "voc07", False),
        ("faster_rcnn_voc", (1000, 600), "voc07", True),
        ("yolov3_coco", (608, 608), "coco", False),
        ("ssd_coco", (300, 300), "coco", False),
        ("faster_rcnn_coco", (1333, 800), "coco", False),
    ],
)
def test_a_published_study_fixes_its_tables_setting(planner, name, size, protocol, plus_one):
    made = planner(name)
    for stage in ("val", "test"):
        steps = made.cfg[f"{stage}_dataloader"].dataset.pipeline
        assert [step.scale for step in steps if step.type == "Resize"] == [size]
        evaluator = made.cfg[f"{stage}_evaluator"]
        assert (evaluator.protocol, evaluator.plus_one) == (protocol, plus_one)
    assert (made.plan().scoring.protocol, made.plan().scoring.plus_one) == (protocol, plus_one)
    assert made.plan().metrics == ["iou", "giou"]
    assert made.plan().published == [], "these are not the paper's images"
    tables = made.spec.published
    assert bool(tables) == (name != "ssd_coco")
    assert all(table.rows.keys() <= set(names(made)) for table in tables)


@pytest.mark.parametrize("detector", DETECTORS)
def test_beta_is_that_of_the_shipped_diou_nms_config(detector):
    nms = edit.nms_settings(load_config(f"{detector}_ciou_diounms_voc")).nms
    for kind in ("voc", "coco", "mini", "small"):
        assert read_study_file(find(f"{detector}_{kind}", "study")).beta == nms.get("beta", 1.0)


def test_published_figures_go_when_the_setting_is_changed(planner, study_file):
    study = study_file('published = [dict(source="P", reported_images=4, columns=[], rows={})]')
    assert planner(study, seeds=1, losses=["iou"]).plan().published
    assert not planner(study, options={"train_cfg.max_epochs": 1}).plan().published
    assert not planner(study, weights={"ciou": 3}).plan().published


def test_losses_are_exactly_those_named_in_their_order(planner):
    made = planner(losses=["GIoU", "smoothl1", "siou", "own"], weights={"giou": "2.5"}, seeds=1)
    assert names(made) == ["giou", "smoothl1", "siou", "own"]
    assert made.plan().rows[0].training.settings == {
        "type": "mmdet_diou.GIoULoss",
        "loss_weight": 2.5,
    }


def test_nms_variants_named_without_ciou_go_to_the_last_loss(planner):
    made = planner(losses=["mse", "iou"], nms=["weighted_diou", "score_penalty", "siou"])
    assert names(made)[2:] == ["iou+weighted_diou", "iou+score_penalty", "iou+siou"]
    assert made.plan().rows[2].inference.settings == dict(
        type="mmdet_diou.DIoUNMS", iou_threshold=0.45, kind="diou", variant="weighted", beta=0.6
    )
    assert names(planner(losses=["ciou"], nms=["plain"])) == ["ciou"]


def test_a_formula_gets_its_measures_as_a_loss_and_as_an_nms(planner):
    made = planner(losses=["nwd"], nms=["nwd"], seeds=1)
    (job,) = made.jobs(made.plan().rows)
    _, (_, nms) = job.passes[0].variants
    assert 16 < job.cfg.model.bbox_head.loss_bbox.constant == nms["constant"] < 44


def test_the_configs_own_nms_is_obeyed(planner):
    options = {"model.test_cfg.nms.type": "mmdet_diou.DIoUNMS", "model.test_cfg.nms.max_num": 7}
    own, plain = planner(losses=["ciou"], nms=["plain"], options=options).plan().rows
    assert (own.name, own.inference.nms, plain.name) == ("ciou", "own", "ciou+plain")
    assert own.inference.settings == dict(type="mmdet_diou.DIoUNMS", iou_threshold=0.45, max_num=7)
    assert (plain.inference.settings["kind"], plain.inference.settings["max_num"]) == ("iou", 7)


def test_the_nms_sweep_is_figure_nines_and_trains_nothing(planner):
    made = planner(sweep_nms=True)
    thresholds = [0.43, 0.44, 0.45, 0.46, 0.47, 0.48]
    swept = [row.inference.settings for row in made.plan().nms_sweep]
    swept = [(nms["kind"], nms["iou_threshold"]) for nms in swept]
    assert swept == [(kind, threshold) for kind in ("iou", "diou") for threshold in thresholds]
    assert runs(made) == runs(planner())


def test_a_detectors_config_is_a_study_too(planner, tmp_path):
    own = tmp_path / "own.py"
    own.write_text(load_config("ssd_ciou_mini", {"train_cfg.max_epochs": 3}).pretty_text)
    made = planner(own)
    assert len(runs(made)) == 15
    assert made.cfg.train_cfg.max_epochs == 3
    assert runs(made) == runs(planner("ssd_mini"))


def test_the_iou_family_shares_the_weight_that_a_user_gave_one_of_it(planner, tmp_path):
    own = tmp_path / "own.py"
    weight = {"model.bbox_head.loss_bbox.loss_weight": 7}
    own.write_text(load_config("ssd_ciou_small", weight).pretty_text)
    assert [row.training.weight for row in planner(own).plan().trained_rows] == [1, 7, 7, 7, 7]


def test_a_stock_head_decodes_for_just_the_losses_that_take_boxes(planner, tmp_path):
    own = tmp_path / "own.py"
    own.write_text('_base_ = "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"')
    made = planner(own, losses=["mse", "ciou", "mmdet.EIoULoss", "mmdet.L1Loss"], seeds=1)
    heads = [made.config_of(run).model.bbox_head for run in runs(made)]
    assert [head.reg_decoded_bbox for head in heads] == [False, True, True, False]


def test_a_head_that_always_decodes_gets_no_loss_on_deltas(planner, tmp_path):
    own = tmp_path / "own.py"
    own.write_text('_base_ = "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py"')
    with pytest.raises(UserError, match=r"FCOSHead .*MSELoss"):
        planner(own, losses=["mse"])


@pytest.mark.parametrize(
    ("name", "last_rows"),
    [
        ("rtmdet/rtmdet_tiny_8xb32-300e_coco.py", ["ciou", "ciou+diou"]),
        ("detr/detr_r18_8xb2-500e_coco.py", ["ciou"]),
    ],
)
def test_a_stock_detector_is_compared_with_its_own_loss_untouched(planner, data, name, last_rows):
    made = planner(f"mmdet::{name}")
    assert names(made) == ["own", "iou", "giou", "diou", *last_rows]
    assert made.config_of(runs(made)[0]).model == resolve(f"mmdet::{name}", data).model
    if last_rows == ["ciou"]:
        with pytest.raises(UserError, match="DETR has no NMS"):
            planner(f"mmdet::{name}", nms=["diou"])


def test_a_study_is_not_trained_as_a_config(study_file):
    with pytest.raises(UserError, match="mmdet-diou ablate"):
        load_config(study_file(""))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (dict(losses=["mse", "ciuo"]), "Did you mean 'ciou'"),
        (dict(losses=["iou", "IoU"]), "named twice"),
        (dict(losses=[]), "at least one loss"),
        (dict(nms=["wieghted"]), "Did you mean 'weighted'"),
        (dict(weights={"ciou": "nan"}), "above 0"),
        (dict(losses=["mse"], weights={"ciou": 2}), "not among"),
        (dict(tune={"weight": ["x"]}), "above 0"),
        (dict(tune_only=True), "--sweep-weights"),
        (dict(tune_seeds=2), "--sweep-weights"),
        (dict(weights={"ciou": 2}, tune={"weight": [1, 3]}), "would replace"),
        (dict(max_seeds=5), "--seeds auto"),
        (dict(margin=-1), "margin"),
        (dict(protocol="voc7"), "voc07"),
        (dict(vary={"unheard_of.gamma": [1, 2]}), "its loss in --losses"),
        (dict(max_detections=300), "VOC's have none"),
        (dict(nms=["plain", "iou"]), "named twice"),
        (dict(vary={"siou.theta": [1, 2]}), "Add it to --losses"),
        (dict(vary={"ciou.gama": [1, 2]}), "gama"),
        (dict(vary={"randomness.seed": [1, 2]}), "--seeds"),
        (dict(vary={"train_cfg.max_epochs": [1, 1]}), "twice"),
        (dict(vary={"train_cfg.max_epoch": [1, 2]}), "max_epochs"),
        (dict(vary={"test_evaluator.protocol": ["voc07", "coco"]}), "different rules"),
        (dict(vary={"test_dataloader.dataset.indices": [2, 3]}), "changes the test data"),
        (dict(vary={"classes": [["ellipse"], ["triangle"]]}), "changes the test data"),
        (dict(vary={"train_dataloader.num_workers": [0, 1]}), "rows would be the same"),
        (dict(vary={"weight": [1, 2]}, tune={"ciou.weight": [1, 2]}), "set the same thing"),
        (dict(vary={"weight": range(1, 200)}), "the limit is 500"),
        (dict(options={"test_evaluator.outfile_prefix": "a"}), "mmdet-diou test"),
        (dict(options={"randomness": {"seed": 1}}), "--seeds"),
        (dict(options={"randomness.seed": 1}), "--seeds"),
        (dict(options={"model.bbox_head.loss_bbox.loss_weight": 1}), "--weights"),
    ],
)
def test_a_bad_request_is_explained(planner, request_, message):
    with pytest.raises(UserError, match=re.escape(message)):
        planner(**request_)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3", "Did you mean 'seeds'"),
        ("seeds = 0", "seeds"),
        ("metrics = []", "metrics"),
        ("weights = dict(cio=2)", "Did you mean 'ciou'"),
        ("nms_losses = ['siou']", "not among"),
        ("tex = dict(ciuo='x')", "not among"),
        ("custom_imports = dict(import_=['a'])", "Did you mean 'imports'"),
        ("nms = ['plain']\nown_nms = dict(plain=dict(beta=1))", "another name"),
        ("losses = ['EIoULosss']", "Did you mean 'EIoULoss'"),
        ("nms = ['a']\nown_nms = dict(a=dict(betta=1))", "betta"),
        ("metrics = ['ciou']", "metrics"),
        ("losses = ['a']\nown_losses = dict(a=dict(loss_weight=1))", "needs a `type`"),
        ("losses = ['MyLoss']\ncustom_imports = dict(imports=['no_such'])", "'no_such'"),
    ],
)
def test_a_bad_file_is_explained(planner, study_file, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        planner(study_file(text))
