"""A colleague's script: `plain_mmdet.py DATA OUT FOLDER...` runs each export on DATA's photos.

mmcv-lite has no ops, and mmengine runs on no Python after 3.13. The cures for those two are all
that this takes from the plugin. Its `__init__` does not run, so no other repair is made.
"""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

sys.modules["mmdet_diou"] = importlib.util.module_from_spec(importlib.util.find_spec("mmdet_diou"))
for cure, target in (("mmcv_ext", "mmcv"), ("loader_lookup", "mmengine.utils.dl_utils.misc")):
    importlib.import_module(f"mmdet_diou.upstream.{cure}").repair(importlib.import_module(target))


def detect(folder, photos):
    from mmdet.apis import DetInferencer, inference_detector, init_detector

    config, weights = str(folder / "config.py"), str(folder / "weights.pth")
    results = inference_detector(init_detector(config, weights, device="cpu"), photos)
    alone = DetInferencer(weights=weights, device="cpu", show_progress=False)(photos[0])
    assert alone["predictions"][0]["scores"] == results[0].pred_instances.scores.tolist()
    return [
        {key: result.pred_instances.get(key).tolist() for key in ("bboxes", "scores", "labels")}
        for result in results
    ]


def score(folder, photo):
    """What mmdet's `tools/test.py` does, with data put where the config looks for it."""
    from mmengine import Config
    from mmengine.runner import Runner

    cfg = Config.fromfile(folder / "config.py")
    classes = cfg.test_dataloader.dataset.metainfo.classes
    Path("data/images").mkdir(parents=True)
    shutil.copy(photo, "data/images/a.jpg")
    box = dict(id=1, image_id=1, category_id=0, bbox=[0, 0, 50, 50], area=2500, iscrowd=0)
    annotations = dict(
        info={},
        images=[dict(id=1, file_name="a.jpg", width=256, height=192)],
        annotations=[box],
        categories=[dict(id=index, name=name) for index, name in enumerate(classes)],
    )
    Path("data/annotations.json").write_text(json.dumps(annotations))
    cfg.update(work_dir="tested", load_from=str(folder / "weights.pth"))
    assert "coco/bbox_mAP" in Runner.from_cfg(cfg).test()


if __name__ == "__main__":
    data, out, *folders = map(Path, sys.argv[1:])
    photos = sorted(map(str, data.glob("JPEGImages/test_*")))
    out.write_text(json.dumps({str(folder): detect(folder, photos) for folder in folders}))
    score(folders[-1], photos[0])
    assert not {"mmdet_diou.registry", "mmdet_diou.upstream.ssd_predict"} & set(sys.modules)
