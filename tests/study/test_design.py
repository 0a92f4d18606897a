import re

import pytest

from mmdet_diou.config import catalog, edit
from mmdet_diou.config.binding import own_sources
from mmdet_diou.config.load import load_config
from mmdet_diou.config.resolve import resolve
from mmdet_diou.errors import UserError
from mmdet_diou.study.definition import read_definition
from mmdet_diou.study.design import Request, design_study

DETECTORS = ("yolov3", "ssd", "faster_rcnn")


@pytest.fixture
def design(data, tmp_path):
    def make(study="yolov3_mini", **request):
        return design_study(Request(study, data, tmp_path / "study", **request))

    return make


@pytest.fixture
def study_file(tmp_path):
    def write(text):
        (tmp_path / "mine.py").write_text(f'base = "yolov3_mse_mini"\n{text}\n')
        return tmp_path / "mine.py"

    return write


def rows(plan):
    return [(loss.name, nms.name) for loss, nms in plan.rows()]


def test_the_promised_studies_are_shipped():
    names = {f"{name}_{kind}" for name in DETECTORS for kind in ("voc", "coco", "mini", "small")}
    assert set(catalog.shipped("study")) == names | {"yolov3_voc_giou_paper"}


@pytest.mark.parametrize("detector", DETECTORS)
def test_a_run_is_the_shipped_config_of_its_loss(design, data, tmp_path, detector):
    made = design(f"{detector}_mini")
    assert rows(made.plan) == [
        *((loss, "plain") for loss in ("mse", "iou", "giou", "diou", "ciou")),
        ("ciou", "diou"),
    ]
    assert len(made.plan.runs()) == 15
    for run in made.plan.runs()[-5:]:
        options = {"randomness.seed": 2, "threads": 1}
        shipped = resolve(f"{detector}_{run.loss.name}_mini", data, options)
        assert made.config_of(run).to_dict() == shipped.to_dict()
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
def test_a_published_study_fixes_its_tables_setting(design, name, size, protocol, plus_one):
    made = design(name)
    for stage in ("val", "test"):
        steps = made.cfg[f"{stage}_dataloader"].dataset.pipeline
        assert [step.scale for step in steps if step.type == "Resize"] == [size]
        evaluator = made.cfg[f"{stage}_evaluator"]
        assert (evaluator.protocol, evaluator.plus_one) == (protocol, plus_one)
    assert made.plan.metrics == ["iou", "giou"]
    assert made.plan.published == [], "these are not the paper's images"
    tables = read_definition(name)[1].published
    assert bool(tables) == (name != "ssd_coco")
    names = {loss if nms == "plain" else f"{loss}+{nms}" for loss, nms in rows(made.plan)}
    assert all(table.rows.keys() <= names for table in tables)


@pytest.mark.parametrize("detector", DETECTORS)
def test_beta_is_that_of_the_shipped_diou_nms_config(detector):
    nms = edit.test_settings(load_config(f"{detector}_ciou_diounms_voc")).nms
    for kind in ("voc", "coco", "mini", "small"):
        assert read_definition(f"{detector}_{kind}")[1].beta == nms.get("beta", 1.0)


def test_published_figures_go_when_the_setting_is_changed(design, study_file):
    study = study_file('published = [dict(source="P", reported_images=4, columns=[], rows={})]')
    assert design(study, seeds=1, losses=["iou"]).plan.published
    assert not design(study, options={"train_cfg.max_epochs": 1}).plan.published
    assert not design(study, weights={"ciou": 3}).plan.published


def test_losses_are_exactly_those_named_in_their_order(design):
    plan = design(losses=["GIoU", "smoothl1"], weights={"giou": "2.5"}, seeds=1).plan
    assert rows(plan) == [("giou", "plain"), ("smoothl1", "plain")]
    assert plan.losses[0].config == {"type": "mmdet_diou.GIoULoss", "loss_weight": 2.5}


def test_nms_variants_named_without_ciou_go_to_the_last_loss(design):
    plan = design(losses=["mse", "iou"], nms=["weighted_diou", "score_penalty"]).plan
    assert rows(plan)[2:] == [("iou", "weighted_diou"), ("iou", "score_penalty")]
    assert plan.nms[0].config == dict(
        type="mmdet_diou.DIoUNMS", iou_threshold=0.45, kind="diou", variant="weighted", beta=0.6
    )
    assert rows(design(losses=["ciou"], nms=["plain"]).plan) == [("ciou", "plain")]


def test_the_nms_sweep_is_figure_nines_and_trains_nothing(design):
    plan = design(sweep_nms=True).plan
    thresholds = [0.43, 0.44, 0.45, 0.46, 0.47, 0.48]
    swept = [(nms.config["kind"], nms.config["iou_threshold"]) for nms in plan.nms_sweep]
    assert swept == [(kind, threshold) for kind in ("iou", "diou") for threshold in thresholds]
    assert plan.runs() == design().plan.runs()


def test_a_weight_sweep_never_sees_a_reported_image(design):
    made = design(losses=["mse", "ciou"], weights={"ciou": 4}, sweep_weights=["x0.5", "7"])
    assert [run.loss.weight for run in made.plan.weight_sweep][2:] == [2, 7]
    cfg = made.config_of(made.plan.weight_sweep[0])
    sources = own_sources(cfg)
    used = {stage: set(source.load().image_ids) for stage, source in sources.items()}
    assert used["train"] and used["test"] and not used["train"] & used["test"]
    assert not set().union(*used.values()) & set(made.truth.image_ids)


def test_a_detectors_config_is_a_study_too(design, tmp_path):
    own = tmp_path / "own.py"
    own.write_text(load_config("ssd_ciou_mini", {"train_cfg.max_epochs": 3}).pretty_text)
    made = design(own)
    assert len(made.plan.runs()) == 15
    assert made.cfg.train_cfg.max_epochs == 3
    assert made.plan.losses == design("ssd_mini").plan.losses


def test_the_iou_family_shares_the_weight_that_a_user_gave_one_of_it(design, tmp_path):
    own = tmp_path / "own.py"
    weight = {"model.bbox_head.loss_bbox.loss_weight": 7}
    own.write_text(load_config("ssd_ciou_small", weight).pretty_text)
    assert [loss.weight for loss in design(own).plan.losses] == [1, 7, 7, 7, 7]


def test_a_stock_head_decodes_for_just_the_losses_that_take_boxes(design, tmp_path):
    own = tmp_path / "own.py"
    own.write_text('_base_ = "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"')
    made = design(own, losses=["mse", "ciou", "mmdet.EIoULoss", "mmdet.L1Loss"], seeds=1)
    heads = [made.config_of(run).model.bbox_head for run in made.plan.runs()]
    assert [head.reg_decoded_bbox for head in heads] == [False, True, True, False]


def test_a_head_that_always_decodes_gets_no_loss_on_deltas(design, tmp_path):
    own = tmp_path / "own.py"
    own.write_text('_base_ = "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py"')
    with pytest.raises(UserError, match=r"FCOSHead feeds its loss boxes.*MSELoss"):
        design(own)
    assert len(design(own, losses=["iou", "ciou"]).plan.runs()) == 6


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
        (dict(sweep_weights=["x"]), "above 0"),
        (dict(sweep_only=True), "--sweep-weights"),
        (dict(options={"randomness.seed": 1}), "--seeds"),
        (dict(options={"model.bbox_head.loss_bbox.loss_weight": 1}), "--weights"),
    ],
)
def test_a_bad_request_is_explained(design, request_, message):
    with pytest.raises(UserError, match=re.escape(message)):
        design(**request_)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3", "Did you mean 'seeds'"),
        ("seeds = 0", "seeds"),
        ("losses = ['EIoULosss']", "Did you mean 'EIoULoss'"),
        ("nms = ['a']\nown_nms = dict(a=dict(betta=1))", "betta"),
        ("metrics = ['ciou']", "metrics"),
        ("losses = ['a']\nown_losses = dict(a=dict(loss_weight=1))", "needs a `type`"),
        ("losses = ['MyLoss']\ncustom_imports = dict(imports=['no_such'])", "'no_such'"),
    ],
)
def test_a_bad_file_is_explained(design, study_file, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        design(study_file(text))
