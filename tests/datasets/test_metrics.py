from dataclasses import asdict

import pytest
import torch
from mmdet.registry import METRICS

from mmdet_diou.annotations import open_dataset, read_detections
from mmdet_diou.datasets.source import Source
from mmdet_diou.evaluation import evaluate
from tests.annotations.samples import coco_json, real_data, write_coco, write_voc


def samples_of(truth, boxes, scores, labels, image_indices):
    for index, image_id in enumerate(truth.image_ids):
        own = image_indices == index
        found = dict(bboxes=boxes[own], scores=scores[own], labels=labels[own])
        yield dict(img_id=image_id, pred_instances={k: torch.tensor(v) for k, v in found.items()})


def scored(kind, path, samples, **options):
    metric = METRICS.build(dict(type=f"mmdet_diou.{kind}Metric", **options))
    source = Source(str(path))
    metric.dataset_meta = dict(classes=source.load().classes, source=asdict(source))
    samples = list(samples)
    metric.process(None, samples)
    return metric, metric.evaluate(len(samples))


def as_samples(truth, found):
    return samples_of(truth, found.boxes, found.scores, found.labels, found.image_indices)


@pytest.fixture(scope="module")
def voc2007():
    path = real_data("voc2007_test")
    truth = open_dataset(path).load("test")
    return path, list(as_samples(truth, read_detections(path / "detections", truth)))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (0.33803, 0.67751, 0.28055)),
        (dict(protocol="voc12"), (0.32781, 0.69676, 0.25424)),
        (dict(overlap="giou"), (0.32369, 0.66101, 0.26112)),
        (dict(protocol="voc12", overlap="giou"), (0.31292, 0.67781, 0.23470)),
        (dict(plus_one=False), (0.33494, 0.67493, 0.27535)),
    ],
)
def test_voc2007_scores(voc2007, options, expected):
    _, scores = scored("VOC", *voc2007, **options)
    assert list(scores) == ["voc/AP", "voc/AP50", "voc/AP75"]
    assert tuple(scores.values()) == pytest.approx(expected, abs=1e-4)


def test_cocos_twelve_figures():
    folder = real_data("coco_val2014_100")
    (results,) = folder.glob("*res*.json")
    (path,) = set(folder.glob("*.json")) - {results}
    truth = Source(str(path)).load()
    metric, _ = scored("Coco", path, as_samples(truth, read_detections(results, truth)))
    names = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
    expected = [0.5045807, 0.6969727, 0.5729817, 0.5856257, 0.5193997, 0.5013979]
    expected += [0.3868128, 0.5936796, 0.5953530, 0.6398110, 0.5664206, 0.5642906]
    assert [metric.scores[name] for name in names] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("kind", "exported"), [("VOC", "out"), ("Coco", "out.bbox.json")])
def test_a_model_that_returns_its_training_boxes_scores_one(kind, exported, tmp_path):
    from tests.datasets.test_detection import build

    root = tmp_path / "data"
    if kind == "VOC":
        write_voc(root, "abc", train="a", test="bc")
    else:
        write_coco(root / "test" / "_annotations.coco.json", root / "test", coco_json())
    samples = [
        dict(
            img_id=sample["img_id"],
            pred_instances=dict(
                bboxes=sample["gt_bboxes"].tensor,
                labels=torch.tensor(sample["gt_bboxes_labels"]),
                scores=torch.ones(2),
            ),
        )
        for sample in map(build(kind, data_root=str(root), split="test").__getitem__, range(2))
    ]
    metric, _ = scored(kind, root, samples, outfile_prefix=str(tmp_path / "out"))
    again = evaluate(metric.truth, read_detections(tmp_path / exported, metric.truth)).to_json()
    for scores in (metric.scores, again):
        assert list(scores["per_threshold"].values()) == pytest.approx([1.0] * 10)


def test_beside_a_stock_data_set_the_truth_is_what_the_pipeline_packs():
    def instances(*boxes, **more):
        return dict(bboxes=torch.tensor(boxes), labels=torch.zeros(len(boxes)).long(), **more)

    found, missed, difficult = [0.0, 0, 10, 10], [20.0, 20, 30, 30], [40.0, 40, 50, 50]
    metric = METRICS.build(dict(type="mmdet_diou.VOCMetric", protocol="voc12"))
    metric.dataset_meta = dict(classes=("cat",))
    sample = dict(
        img_id="a",
        gt_instances=instances(found, missed),
        ignored_instances=instances(difficult),
        pred_instances=instances(difficult, found, scores=torch.tensor([0.9, 0.8])),
    )
    metric.process(None, [sample])
    assert metric.evaluate(1)["voc/AP"] == pytest.approx(0.5)


def test_a_box_whose_size_overflowed_is_a_false_positive(tmp_path):
    root = write_voc(tmp_path, {"a": [("cat", 1, 1, 11, 11)]}, test="a")
    boxes = torch.tensor([[-torch.inf, 0, torch.inf, torch.nan], [0, 0, 1e30, 9], [0, 0, 10, 10]])
    found = dict(bboxes=boxes, labels=torch.zeros(3).long(), scores=torch.tensor([0.9, 0.8, 0.7]))
    _, scores = scored("VOC", root, [dict(img_id="a", pred_instances=found)])
    assert scores["voc/AP"] == pytest.approx(1 / 3)
