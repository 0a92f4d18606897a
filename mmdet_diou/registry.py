"""Child registries under the scope ``mmdet_diou``.

Their parents are mmengine's, not mmdet's, so that sibling scopes such as mmyolo find them too.
"""

from mmengine import registry as root
from mmengine.registry import Registry


def _child(parent: Registry, *locations: str) -> Registry:
    return Registry(parent.name, parent=parent, scope="mmdet_diou", locations=list(locations))


MODELS = _child(root.MODELS, "mmdet_diou.models", "mmdet_diou.models.batch_resize")
TASK_UTILS = _child(root.TASK_UTILS, "mmdet_diou.models")
DATASETS = _child(root.DATASETS, "mmdet_diou.datasets.detection", "mmdet_diou.datasets.masks")
TRANSFORMS = _child(root.TRANSFORMS, "mmdet_diou.datasets.augmentation")
METRICS = _child(root.METRICS, "mmdet_diou.datasets.metrics")
HOOKS = _child(root.HOOKS, "mmdet_diou.engine.hooks")
PARAM_SCHEDULERS = _child(root.PARAM_SCHEDULERS, "mmdet_diou.engine.schedule")
