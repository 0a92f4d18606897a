import itertools

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mmengine.config import Config

from mmdet_diou.config import catalog
from mmdet_diou.config.edit import box_loss
from mmdet_diou.config.load import load_config
from mmdet_diou.errors import UserError
from tests.engine.support import python

DETECTORS = ("yolov3", "ssd", "faster_rcnn")
LOSSES = {"mse": "MSE", "iou": "IoU", "giou": "GIoU", "diou": "DIoU", "ciou": "CIoU"}


@pytest.mark.parametrize("name", catalog.shipped())
def test_the_quick_reader_and_the_printed_config_equal_mmengines_reading(name):
    path = catalog.find(name)
    printed = {}
    exec(catalog.render(catalog.read_plain(path)), {}, printed)
    assert printed == Config.fromfile(path).to_dict()


@pytest.mark.parametrize(
    ("detector", "data"), list(itertools.product(DETECTORS, ("voc", "coco", "mini", "small")))
)
def test_a_detectors_configs_differ_in_the_box_loss_alone(detector, data):
    configs = [load_config(f"{detector}_{loss}_{data}") for loss in LOSSES]
    for cfg, name in zip(configs, LOSSES.values(), strict=True):
        assert box_loss(cfg).keys() == {"type", "loss_weight"}
        assert box_loss(cfg).type == f"mmdet_diou.{name}Loss"
        box_loss(cfg).clear()
        assert cfg.to_dict() == configs[0].to_dict()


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
@example({"ﬁ": (1,)})
@settings(derandomize=True, deadline=None)
def test_any_plain_value_survives_printing(value):
    printed = {}
    exec(catalog.render({"key": value}), {}, printed)
    assert printed == {"key": value}


@pytest.mark.parametrize(
    ("name", "message"),
    [("yolo3_ciou_voc", "Did you mean 'yolov3_ciou_voc'"), ("ssd_mini", "mmdet-diou ablate")],
)
def test_a_wrong_name_gets_the_right_one(name, message):
    with pytest.raises(UserError, match=message):
        catalog.find(name)


def test_printing_a_config_imports_no_torch():
    code = (
        "import sys; from mmdet_diou.cli.app import app;"
        "app(['config', 'ssd_ciou_voc'], standalone_mode=False);"
        "print('torch' in sys.modules, 'mmengine' in sys.modules)"
    )
    output = python("-c", code).stdout
    assert "mmdet_diou.CIoULoss" in output
    assert output.endswith("False False\n")
