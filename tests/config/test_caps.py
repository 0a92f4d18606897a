from mmdet_diou.config.caps import caps, raise_caps
from mmdet_diou.config.load import load_config


def test_our_caps_make_room_for_a_crowded_image_and_the_users_stay():
    cfg = load_config("faster_rcnn_ciou_mini", {"model.test_cfg.rpn.nms_pre": 77})
    before = dict(caps(cfg))
    raise_caps(cfg, 10)
    assert dict(caps(cfg)) == before
    raise_caps(cfg, 150)
    assert cfg.model.test_cfg.rcnn.max_per_img == cfg.model.test_cfg.rpn.max_per_img == 300
    assert cfg.model.train_cfg.rpn_proposal.max_per_img == 300
    assert cfg.model.test_cfg.rpn.nms_pre == 77
