custom_imports = dict(imports=["mmdet_diou"])
default_scope = "mmdet"

randomness = dict(seed=0)
threads = None  # torch's own choice
amp = False
channels_last = True

val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="mmdet_diou.CheckpointHook", interval=1, max_keep_ckpts=1),
    visualization=dict(type="DetVisualizationHook"),
)
custom_hooks = [dict(type="mmdet_diou.RepeatableEpochsHook")]
visualizer = dict(type="DetLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")])
env_cfg = dict(cudnn_benchmark=False, mp_cfg=dict(opencv_num_threads=0))
log_processor = dict(type="LogProcessor", window_size=50, by_epoch=True)
log_level = "INFO"
load_from = None
resume = False
