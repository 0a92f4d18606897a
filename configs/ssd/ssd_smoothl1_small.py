_base_ = ["../_base_/ssd.py", "../_base_/small.py"]

model = dict(
    backbone=dict(
        type="ResNet",
        depth=18,
        norm_eval=False,
        frozen_stages=1,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.a1_in1k"),
        out_indices=(1, 2, 3),
    ),
    neck=dict(
        type="FPN",
        in_channels=[128, 256, 512],
        out_channels=96,
        num_outs=4,
        add_extra_convs="on_output",
        norm_cfg=dict(type="BN"),
        act_cfg=dict(type="ReLU"),
    ),
    bbox_head=dict(
        in_channels=(96, 96, 96, 96),
        anchor_generator=dict(
            strides=[8, 16, 32, 64],
            min_sizes=[14, 34, 60, 100],
            max_sizes=[34, 60, 100, 150],
            ratios=[[2], [2], [2], [2]],
        ),
    ),
    test_cfg=dict(max_per_img=300),
)
amp = "auto"
