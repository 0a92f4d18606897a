import pytest
import timm
import torch

from mmdet_diou.errors import UserError
from mmdet_diou.registry import MODELS

NAME = "mobilenetv4_conv_small"


def build(**settings):
    return MODELS.build(
        dict(type="mmdet_diou.TimmBackbone", name=NAME, out_indices=(2, 3, 4)) | settings
    )


@pytest.mark.parametrize("name", [NAME, "resnet10t"])
def test_it_takes_timms_weights_and_gives_timms_maps(name, tmp_path):
    torch.manual_seed(0)
    whole, features = timm.create_model(name), timm.create_model(name, features_only=True).eval()
    torch.save(whole.state_dict(), file := tmp_path / "weights.pth")
    features.load_state_dict(whole.state_dict(), strict=False)
    ours = build(name=name, init_cfg=dict(type="Pretrained", checkpoint=str(file))).eval()
    ours.init_weights()
    images = torch.randn(2, 3, 64, 96)
    torch.testing.assert_close(ours(images), tuple(features(images)[2:]), atol=1e-4, rtol=1e-4)


def test_all_that_is_not_frozen_learns():
    """A parameter with no gradient, such as the classifier's, would stop distributed training."""
    backbone = build(frozen=("conv_stem", "bn1")).train()
    sum(each.sum() for each in backbone(torch.randn(2, 3, 64, 64))).backward()
    still = {name for name, each in backbone.network.named_parameters() if each.grad is None}
    assert still == {"conv_stem.weight", "bn1.weight", "bn1.bias"}
    assert not backbone.network.bn1.running_mean.any()
    assert backbone.network.blocks[0][0].bn1.running_mean.any()


@pytest.mark.parametrize(
    ("settings", "cure"),
    [({"name": "mobilenetv4_conv_smal"}, NAME), ({"frozen": ["block.0"]}, "blocks.0")],
)
def test_a_slip_gets_the_nearest_name(settings, cure):
    with pytest.raises(UserError, match=f"Did you mean '{cure}'"):
        build(**settings)
