_base_ = "./faster_rcnn_ciou_small.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="mmdet_diou.TimmBackbone",
        name="mobilenetv4_conv_small",
        frozen=("conv_stem", "bn1", "blocks.0", "blocks.1"),
        init_cfg=dict(
            type="Pretrained", checkpoint="hf://timm/mobilenetv4_conv_small.e2400_r224_in1k"
        ),
        out_indices=(2, 3, 4),
    ),
    neck=dict(in_channels=[64, 96, 960], out_channels=64),
    rpn_head=dict(in_channels=64, feat_channels=64),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=64),
        bbox_head=dict(in_channels=64, loss_bbox=dict(loss_weight=6.0)),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(add_gt_as_proposals=False))),  # as in the mini
)
box_loss_weights = dict(boxes=6.0)

# On a CPU, a smaller batch gives more steps for the same work.
train_dataloader = dict(batch_size=4)
train_cfg = dict(max_epochs=42, val_interval=14)
optim_wrapper = dict(
    optimizer=dict(lr=2e-3),
    # The backbone's weights are a sixth the size of the ResNet's, and AdamW moves all alike.
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1))),
)
amp = False  # bfloat16 makes this network no faster
