from mmdet_diou.engine.hooks.checkpoint import CheckpointHook
from mmdet_diou.engine.hooks.repeatable import RepeatableEpochsHook

__all__ = ["CheckpointHook", "RepeatableEpochsHook"]
