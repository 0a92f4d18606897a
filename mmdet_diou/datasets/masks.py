"""MMDetection's ``CocoDataset``, which keeps masks, with its labels in the config's order."""

from typing import Any

from mmdet.datasets import CocoDataset

from mmdet_diou.annotations.names import Reference, match_classes
from mmdet_diou.registry import DATASETS


@DATASETS.register_module()
class CocoMaskDataset(CocoDataset):
    """MMDetection's own goes by the order of the file, which may differ from split to split."""

    def load_data_list(self) -> list[dict[str, Any]]:
        self._metainfo["labels_by_name"] = True
        self._is_relabelled = False
        return super().load_data_list()

    def parse_data_info(self, raw_data_info: dict[str, Any]) -> Any:
        # The parent reads the file and numbers its classes in one method, which then calls this.
        if not self._is_relabelled:
            classes = self._metainfo["classes"]
            names = [Reference(None, entry["name"]) for entry in self.coco.load_cats(self.cat_ids)]
            labels = match_classes(names, classes, classes).tolist()
            self.cat2label = dict(zip(self.cat_ids, labels, strict=True))
            self._is_relabelled = True
        return super().parse_data_info(raw_data_info)
