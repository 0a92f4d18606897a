import shutil
import sys
import tarfile

import pytest
import torch
from torchvision.ops import box_convert

from mmdet_diou.config import text
from mmdet_diou.config.load import load_config, read_stored
from mmdet_diou.config.resolve import resolve
from mmdet_diou.datasets import shapes
from mmdet_diou.engine import commands, run
from mmdet_diou.engine.export import export
from mmdet_diou.engine.stock_config import foreign_types, translate_model
from mmdet_diou.errors import UserError
from tests.engine.support import REPOSITORY, python, read
from tests.standin.stock import stock_config

# With the colleague's memory layout and batch, the networks' outputs agree to the last bit.
SAME_ARITHMETIC = {"channels_last": False, "test_dataloader.batch_size": 1}
QUICK = {
    "train_cfg.max_epochs": 2,
    "train_dataloader.batch_size": 2,
    "fit_to_data.input_pixels": 96 * 64,
    **SAME_ARITHMETIC,
}
NO_CAP = {"model.test_cfg.max_per_img": -1}
OPTIONS = {
    "yolov3": QUICK | NO_CAP | {"model.test_cfg.final_score_thr": 2e-5},
    "ssd": QUICK | NO_CAP | {"model.test_cfg.nms_pre_per_class": -1},
    "faster_rcnn": QUICK | {"model.test_cfg.rcnn.score_thr": 1e-4},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return shapes.generate(tmp_path_factory.mktemp("shapes"), train=8, test=2)


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """The folder of a detector's run, which is trained when it is first asked for."""
    home = tmp_path_factory.mktemp("runs")

    def folder(name):
        if not (home / name).exists():
            config = f"{name}_ciou_mini" if name in OPTIONS else stock_config(name, home)
            run.train(resolve(config, data, OPTIONS.get(name, SAME_ARITHMETIC)), home / name)
        return home / name

    return folder


def assert_same_detections(folder, found):
    """The run's own `detections.json` against the colleague's results, image by image."""
    own = read(folder / "detections.json")
    for image_id, theirs in zip(("test_0000", "test_0001"), found, strict=True):
        rows = [row for row in own if row["image_id"] == image_id]
        assert len(rows) == len(theirs["scores"]) > 5
        boxes = box_convert(torch.tensor([row["bbox"] for row in rows]), "xywh", "xyxy")
        marks = torch.tensor([[row["category_id"] - 1, 1000 * row["score"]] for row in rows])
        their_marks = torch.tensor([theirs["labels"], theirs["scores"]]).T * torch.tensor([1, 1000])
        distances = torch.cdist(
            torch.cat([boxes, marks], 1),
            torch.cat([torch.tensor(theirs["bboxes"]), their_marks], 1),
            p=float("inf"),
        )
        assert max(distances.amin(0).max(), distances.amin(1).max()) < 0.05


@pytest.mark.parametrize(
    "names",
    [
        (*OPTIONS, "retinanet"),
        pytest.param(("rtmdet", "deformable_detr", "cascade_rcnn"), marks=pytest.mark.slow),
    ],
    ids=["ours and RetinaNet", "more stock"],
)
def test_plain_mmdet_finds_the_same_detections(names, trained, data, tmp_path):
    for name in names:
        made = export(trained(name), tmp_path / name)
        assert not any("changes the detections" in note for note in made.notes)
    script, out = REPOSITORY / "tests/engine/plain_mmdet.py", tmp_path / "found.json"
    result = python(script, data, out, *(tmp_path / name for name in names), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for name in names:
        assert_same_detections(trained(name), read(out)[str(tmp_path / name)])


def test_nothing_of_ours_or_of_this_machine_goes_along(trained, tmp_path):
    made = export(trained("yolov3"), tmp_path)
    assert made.notes == [
        "mmdet's YOLOV3Head takes no box loss, so the loss 'CIoULoss' is left out. "
        "No detection changes."
    ]
    for path in (made.config, made.weights):
        for unwanted in ("mmdet_diou", "optim", str(tmp_path.parent)):
            assert unwanted.encode() not in path.read_bytes()
    saved = torch.load(made.weights, weights_only=True)
    assert set(saved) == {"meta", "state_dict"} and saved["meta"]["cfg"] == made.config.read_text()


def test_it_replaces_an_earlier_export_and_no_other_file(trained, tmp_path):
    folder = shutil.copytree(trained("yolov3"), tmp_path / "run")
    assert export(folder).config == export(folder).config == folder / "export/config.py"
    before = (folder / "config.py").read_bytes()
    with pytest.raises(UserError, match=r"config\.py, which it did not make"):
        export(folder, folder)
    assert (folder / "config.py").read_bytes() == before and not (folder / "weights.pth").exists()


@pytest.mark.parametrize("name", ["yolov3", "ssd"])
def test_our_own_test_scores_exported_weights_as_the_run(name, trained, data, tmp_path):
    weights, tested = export(trained(name), tmp_path / "export").weights, tmp_path / "tested"
    commands.test(f"{name}_ciou_mini", weights, data, tested, options=OPTIONS[name])
    assert read(tested / "detections.json") == read(trained(name) / "detections.json")


def edited(folder, tmp_path, change):
    copy = shutil.copytree(folder, tmp_path / "run")
    config = read_stored(copy / "config.py").to_dict()
    change(config)
    (copy / "config.py").write_text(text.render(config))
    return copy


def test_a_users_own_layer_is_named_and_its_file_loses_its_path(trained, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "export_necks.py").write_text(
        "from mmdet.models import YOLOV3Neck\nfrom mmdet.registry import MODELS\n"
        "@MODELS.register_module()\nclass ExportedNeck(YOLOV3Neck):\n"
        "    def __init__(self, table, **options): super().__init__(**options)\n"
    )

    def change(config):
        config["custom_imports"]["imports"].append("export_necks")
        config["model"]["neck"].update(type="ExportedNeck", table=str(tmp_path / "table.npy"))
        config["model"]["backbone"]["init_cfg"] = dict(type="Pretrained", checkpoint="/gone.pth")

    made = export(edited(trained("yolov3"), tmp_path, change))
    config = text.parse(made.config.read_text())
    assert config["custom_imports"] == {"imports": ["export_necks"]}
    assert config["model"]["neck"]["table"] == "table.npy" and "gone" not in str(config)
    assert "no ExportedNeck" in made.notes[1] and "'table.npy'" in made.notes[2]


def test_a_step_of_ours_that_testing_needs_is_refused(trained, tmp_path):
    def change(config):
        config["test_dataloader"]["dataset"]["pipeline"].insert(1, {"type": "mmdet_diou.HSVJitter"})

    with pytest.raises(UserError, match=r"pipeline\.1 is mmdet_diou\.HSVJitter"):
        export(edited(trained("yolov3"), tmp_path, change))
    assert not (tmp_path / "run/export").exists()


def test_a_run_of_the_first_release_needs_neither_its_data_nor_its_loss(tmp_path):
    with tarfile.open(REPOSITORY / "tests/released/study.tar.xz") as archive:
        runs = [each for each in archive if each.name.startswith("study/runs/ReleasedLoss")]
        archive.extractall(tmp_path, runs, filter="data")
    (folder,) = tmp_path.glob("study/runs/ReleasedLoss_weight1_seed0*")
    was_imported = "released_losses" in sys.modules
    made = export(folder)
    assert ["'ReleasedLoss' is left out" in note for note in made.notes] == [True]
    assert "custom_imports" not in made.config.read_text()
    assert ("released_losses" in sys.modules) == was_imported
    stored = torch.load(folder / "epoch_12.pth", weights_only=True)["state_dict"]
    torch.testing.assert_close(torch.load(made.weights, weights_only=True)["state_dict"], stored)


def translated(config, **options):
    model = load_config(config, {f"model.{k}": v for k, v in options.items()}).to_dict()["model"]
    return model, " ".join(translate_model(model))


@pytest.mark.parametrize("size", ["small", "voc", "coco"])
@pytest.mark.parametrize("detector", OPTIONS)
def test_the_larger_presets_translate_too(detector, size):
    model = translated(f"{detector}_ciou_{size}")[0]
    assert not foreign_types([model]) and "mmdet_diou" not in str(model) and "://" not in str(model)


@pytest.mark.parametrize(
    ("config", "options", "said"),
    [
        ("ssd_ciou_mini", {}, "over 200 candidates"),
        ("faster_rcnn_ciou_diounms_voc", {}, "no greedy NMS by diou"),
        ("yolov3_ciou_mini", {"test_cfg.nms.variant": "weighted"}, "no weighted NMS by iou"),
        ("yolov3_ciou_mini", {"test_cfg.nms_pre": 100}, "ranks by class score"),
    ],
)
def test_what_changes_the_detections_is_said(config, options, said):
    model, notes = translated(config, **options)
    assert said in notes.partition("This changes the detections")[2]
    assert "mmdet_diou" not in str(model)


@pytest.mark.parametrize(
    ("loss", "is_equal"),
    [
        *((dict(type=f"mmdet_diou.{name}Loss"), True) for name in ("MSE", "IoU", "GIoU", "DIoU")),
        (dict(type="mmdet_diou.SmoothL1Loss", beta=3.0), True),
        (dict(type="mmdet_diou.CIoULoss", alpha_gate=True), True),
        (dict(type="mmdet_diou.FormulaLoss", kind="diou"), True),
        (dict(type="mmdet_diou.CIoULoss"), False),
        (dict(type="mmdet_diou.SIoULoss"), False),
    ],
    ids=str,
)
def test_a_loss_is_called_equal_only_if_it_is(loss, is_equal):
    from mmdet.registry import MODELS

    loss = dict(loss, loss_weight=2.5, reduction="sum")
    model = {"bbox_head": {"type": "FCOSHead", "loss_bbox": dict(loss)}}
    notes = translate_model(model)
    boxes = torch.tensor([[0.0, 0, 10, 10], [5, 2, 9, 30]]), torch.tensor([[1.0, 0, 10, 12]] * 2)
    ours, stock = (MODELS.build(each)(*boxes) for each in (loss, model["bbox_head"]["loss_bbox"]))
    assert torch.allclose(ours, stock) == is_equal == (not notes)
