import itertools
import pickle
import shutil

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mmengine.config import Config

from mmdet_diou.config import edit, find, text
from mmdet_diou.config.load import config_text, custom_modules, load_config, read_stored
from mmdet_diou.errors import UserError
from tests.config.support import RETINANET, load_users, users_file
from tests.engine.support import python

DETECTORS = ("yolov3", "ssd", "faster_rcnn")
LOSSES = {"mse": "MSE", "iou": "IoU", "giou": "GIoU", "diou": "DIoU", "ciou": "CIoU"}


@pytest.mark.parametrize("name", [name for name in find.shipped() if "_ciou_" in name])
def test_the_printed_config_equals_mmengines_reading(name):
    assert text.parse(config_text(name)) == Config.fromfile(find.find(name)).to_dict()


@pytest.mark.parametrize(
    ("detector", "data"), list(itertools.product(DETECTORS, ("voc", "coco", "mini", "small")))
)
def test_a_detectors_configs_differ_in_the_box_loss_alone(detector, data):
    configs = [load_config(f"{detector}_{loss}_{data}") for loss in LOSSES]
    for cfg, name in zip(configs, LOSSES.values(), strict=True):
        loss = {"type": f"mmdet_diou.{name}Loss"}
        weights = {edit.default_weight(other, loss) for other in configs}
        assert [edit.own_box_loss(cfg)] == [{**loss, "loss_weight": each} for each in weights]
        assert edit.without_box_loss(cfg).to_dict() == edit.without_box_loss(configs[0]).to_dict()


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.text() | st.sampled_from(["type", "class", "ﬁ"]), inner)
    ),
    max_leaves=12,
)


@given(VALUES)
@example({"ﬁ": (1,), "{{{x}}": [float("-inf"), -1]})
@settings(derandomize=True, deadline=None)
def test_any_plain_value_survives_printing(value):
    source, run = text.render({"key": value}), {}
    exec(source, {}, run)
    assert run == text.parse(source) == {"key": value}
    assert "{{" not in source


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("yolo3_ciou_voc", "Did you mean 'yolov3_ciou_voc'"),
        ("ssd_mini", "mmdet-diou ablate"),
        (RETINANET.replace("_r50", "-r50"), f"Did you mean '{RETINANET}'"),
        ("mmnothing::a/b.py", "no installed package"),
    ],
)
def test_a_wrong_name_gets_the_right_one(name, message):
    with pytest.raises(UserError, match=message):
        find.find(name)


def test_printing_a_config_and_swapping_its_loss_import_no_torch(tmp_path):
    loss = "dict(loss_bbox=dict(type='mmdet_diou.CIoULoss'))"
    path = users_file("faster_rcnn_mse_voc", f"model = dict(bbox_head={loss})", tmp_path)
    code = (
        "import sys; from mmdet_diou.cli.app import app;"
        f"app(['config', {str(path)!r}], standalone_mode=False);"
        "from mmdet_diou.config import edit, load; cfg = load.load_config('ssd_ciou_voc');"
        "mse = {'type': 'mmdet_diou.MSELoss'}; edit.default_weight(cfg, mse);"
        "edit.set_box_loss(cfg, mse); edit.describe_box_loss(cfg); edit.nms_settings(cfg);"
        "print('torch' in sys.modules)"
    )
    output = python("-c", code).stdout
    assert "mmdet_diou.CIoULoss" in output
    assert output.endswith("False\n")


@pytest.mark.parametrize(
    "base", ["mmdet_diou::ssd/ssd_ciou_small.py", "mmdet_diou::ssd_ciou_small"]
)
def test_a_config_inherits_from_ours_in_mmengine_too(base, tmp_path):
    path = users_file(base, "_base_.model.bbox_head.loss_bbox.loss_weight = 7.0", tmp_path)
    expected = load_config("ssd_ciou_small", {"model.bbox_head.loss_bbox.loss_weight": 7.0})
    assert load_config(path).to_dict() == Config.fromfile(path).to_dict() == expected.to_dict()


def test_a_users_file_among_ours_is_read_as_theirs(tmp_path, monkeypatch):
    root = shutil.copytree(find.ROOT, tmp_path / "configs")
    monkeypatch.setattr(find, "ROOT", root)
    mine = '_base_ = "./ssd_ciou_mini.py"\n_base_.model.test_cfg.max_per_img = 7\n'
    (root / "ssd" / "mine.py").write_text(mine)
    cfg = load_config("mine")
    assert cfg.model.test_cfg.max_per_img == 7
    assert (cfg.user_keys, cfg.presets) == ({"model.test_cfg.max_per_img"}, ("ssd_ciou_mini",))


NAMES = ("{{fileDirname}}", "{{$HOME:x}}", "{{_base_.model}}", "{{ fileBasename }}")


@pytest.mark.parametrize("as_version_0_1_wrote_it", [False, True])
def test_names_in_a_saved_config_stay_text(as_version_0_1_wrote_it, tmp_path):
    cfg = load_config("ssd_ciou_mini", {"train_dataloader.dataset.classes": NAMES})
    source = cfg.pretty_text.replace(r"\x7b", "{") if as_version_0_1_wrote_it else cfg.pretty_text
    path = tmp_path / "config.py"
    path.write_text(source)
    for read in (load_config, read_stored, *[Config.fromfile] * (not as_version_0_1_wrote_it)):
        assert read(path).to_dict() == cfg.to_dict()


def test_a_users_own_template_is_filled_in(tmp_path):
    path = tmp_path / "config.py"
    path.write_text(config_text("ssd_ciou_mini") + "work_dir = '{{fileDirname}}/out'\n")
    assert load_config(path).work_dir == f"{tmp_path}/out"


@pytest.mark.parametrize("ending", ["open('ran', 'w')", "x = open('ran', 'w')", "x = dict(a="])
def test_a_stored_config_is_never_run(ending, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.py").write_text(config_text("ssd_ciou_mini") + ending)
    with pytest.raises(UserError, match=r"config\.py .*line \d+"):
        read_stored(tmp_path / "config.py")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        pytest.param(b"_base_ = 'mine.py'", "circle", marks=pytest.mark.slow),
        (b"_base_ = 'mmdet_diou::ssd/ssd_ciou_smal.py'", "Did you mean .*ssd_ciou_small"),
        ("model = dict()".encode("utf-16"), "UTF-8"),
        (b"model = dict(", "SyntaxError"),
        (b"", "no `model`"),
    ],
)
def test_an_unreadable_file_is_named(source, message, tmp_path):
    (tmp_path / "mine.py").write_bytes(source)
    with pytest.raises(UserError, match=f"mine.py.*{message}"):
        load_config(tmp_path / "mine.py")


def test_custom_imports_in_each_form():
    for imports, names in (("a", ["a"]), (("a", "b"), ["a", "b"]), (None, [])):
        assert custom_modules({"custom_imports": {"imports": imports}}) == names
    with pytest.raises(UserError, match="dict"):
        custom_modules({"custom_imports": ["a"]})


def test_the_users_keys_are_those_that_they_wrote(tmp_path):
    mine = """
steps = _base_.train_dataloader.dataset.pipeline
steps.insert(2, dict(type="PhotoMetricDistortion"))
model = dict(test_cfg=dict(max_per_img=300))  # as it was, but on purpose
"""
    cfg = load_users("ssd_ciou_mini", mine, tmp_path, {"train_dataloader.batch_size": 8})
    for each in (cfg, cfg.copy(), pickle.loads(pickle.dumps(cfg))):
        assert {key for key in each.user_keys if not key.startswith("steps")} == {
            "model.test_cfg.max_per_img",
            "train_dataloader.batch_size",
            "train_dataloader.dataset.pipeline.2.type",
        }
        assert each.set_by_user("model.test_cfg") and not each.set_by_user("model.test")
    assert not load_config(RETINANET).user_keys


@pytest.mark.parametrize("name", ["ssd_mse_small", "ssd_ciou_lite"])
def test_in_a_printed_config_the_users_keys_are_those_that_they_edited(name, tmp_path):
    edited = config_text(name).replace("min_sizes=[14,", "min_sizes=[9,")
    (tmp_path / "mine.py").write_text(edited)
    assert load_config(tmp_path / "mine.py").user_keys == {
        "model.bbox_head.anchor_generator.min_sizes"
    }
