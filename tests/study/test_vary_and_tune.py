import pytest

from mmdet_diou.config.fingerprint import samples_by_stage
from mmdet_diou.config.load import load_config
from mmdet_diou.errors import UserError
from mmdet_diou.study.conduct import listing
from mmdet_diou.study.job import Failure
from tests.study.support import Pretend, coco_file, launched, planner_of

RATE, THRESHOLD = "optim_wrapper.optimizer.lr", "model.test_cfg.nms.iou_threshold"


def test_a_config_key_gives_rows_and_a_curve_and_reuses_the_configs_own_value(study):
    study(first := Pretend(), losses=["mse", "giou"])
    own = first.jobs[0].cfg.optim_wrapper.optimizer.lr
    results = study(launcher := Pretend(), losses=["mse", "giou"], vary={RATE: [own, 1e-5]})
    assert [job.cfg.optim_wrapper.optimizer.lr for job in launcher.jobs] == [1e-5] * 4
    assert [row["label"] for row in results["summary"]][2:] == [
        f"GIoU (lr={own})",
        "GIoU (lr=1e-05)",
    ]
    last = results["comparisons"][-1]
    assert (last["row"], last["against"]["row"]) == (f"giou {RATE}=1e-05", f"giou {RATE}={own}")
    assert [(curve["key"], curve["label"]) for curve in results["curves"]] == [
        (RATE, "MSE"),
        (RATE, "GIoU"),
    ]
    assert [point["value"] for point in results["curves"][0]["points"]] == [1e-5, own]


def test_what_follows_from_a_varied_key_follows(study):
    vary = {"fit_to_data.input_pixels": [96 * 96, 128 * 96]}
    study(launcher := Pretend(), losses=["mse"], seeds=1, vary=vary)
    assert [job.cfg.fitted.input_size for job in launcher.jobs] == [(96, 96), (128, 96)]


def test_a_losss_option_varies_that_loss_alone(study):
    results = study(
        launcher := Pretend(), seeds=1, nms="plain", vary={"ciou.alpha_gate": [False, True]}
    )
    losses = [job.cfg.model.bbox_head.loss_bbox for job in launcher.jobs]
    assert [loss.get("alpha_gate") for loss in losses] == [None, False, True]
    assert results["curves"] == []
    vary = {"model.bbox_head.loss_bbox.loss_weight": [2, 7]}
    results = study(Pretend(), seeds=1, nms="plain", vary=vary)
    assert [row["weight"] for row in results["summary"]] == [2, 7, 2, 7]


def test_a_key_that_only_tests_trains_nothing(study):
    before = study(Pretend())
    results = study(launcher := Pretend(), vary={THRESHOLD: [0.3, 0.6]})
    assert {run["folder"] for run in results["runs"]} == {run["folder"] for run in before["runs"]}
    used = [nms["iou_threshold"] for each in launcher.jobs[1].passes for _, nms in each.variants]
    assert used == [0.3, 0.3, 0.6, 0.6]


def test_tuning_chooses_on_validation_data_alone_and_is_kept(study, data, work_dir):
    def error(run):
        best = {"mse": 1, "ciou": 9, "iou": 3}[run.training.loss]
        # The reported split would prefer the opposite.
        return 0.2 if (run.training.weight == best) == run.tuning else 3.0

    asked = dict(losses=["mse", "ciou"], seeds=2, tune={"weight": ["1", "3", "9"]})
    runs = listing(planner_of(data=data, work_dir=work_dir, **asked))
    assert [run["weight"] for run in runs] == [1, 3, 9] * 2 + [None] * 4
    results = study(Pretend(error), **asked)
    assert {(run["loss"], run["weight"]) for run in results["runs"]} == {("mse", 1), ("ciou", 9)}
    assert len(results["runs"]) == 6
    assert [point["chosen"] for point in results["weight_sweep"]] == [1, 0, 0, 0, 0, 1]
    assert all(run["done"] for run in listing(planner_of(data=data, work_dir=work_dir, **asked)))

    assert study(again := Pretend()) == results
    assert again.jobs == []
    assert study(Pretend(error), losses=["mse", "iou"])["summary"][1]["weight"] == 3
    with pytest.raises(UserError, match="--tune none"):
        study(Pretend(), weights={"ciou": 2})
    untuned = study(Pretend(), weights={"ciou": 2}, tune={})
    assert (untuned["summary"][1]["weight"], untuned["tuning"]) == (2, [])


def test_a_weight_that_failed_on_one_seed_is_not_chosen(study):
    launcher = Pretend(
        error=lambda run: 3.0 / run.training.weight,
        failure=lambda run: Failure("NaN") if (run.training.weight, run.seed) == (9, 1) else None,
    )
    results = study(launcher, losses=["iou"], tune={"weight": [1, 3, 9]}, tune_seeds=2)
    assert results["summary"][0]["weight"] == 3


def test_each_nms_gets_its_own_threshold_on_the_same_weights(study):
    def blur(inference):
        best = {"plain": 0.3, "diou": 0.6}[inference.nms]
        return 0.1 if inference.settings["iou_threshold"] == best else 3

    launcher = Pretend(lambda run: 16 / run.training.weight**2, blur=blur)
    tune = {"weight": [1, 4], THRESHOLD: [0.3, 0.6]}
    results = study(launcher, losses=["ciou"], seeds=1, tune=tune)
    assert [row["tuned"] for row in results["summary"]] == [
        {"weight": 4, THRESHOLD: 0.3},
        {"weight": 4, THRESHOLD: 0.6},
    ]
    assert [job.run.tuning for job in launcher.jobs] == [True, True, False]


def test_a_loss_that_was_tuned_alone_may_be_left_out_and_come_back(study):
    first = study(Pretend(), tune={"ciou.weight": ["x0.5", 7]}, weights={"ciou": 4})
    assert [point["weight"] for point in first["tuning"]] == [2, 7]
    assert launched(study, losses=["mse"]) == []
    assert study(Pretend()) == first


def with_annotation_files(data, folder):
    """A config whose splits each have their own ``ann_file``."""
    options = {}
    for split, stages in (("train", ["train"]), ("test", ["val", "test"])):
        for stage in stages:
            options[f"{stage}_dataloader.dataset.ann_file"] = coco_file(data, split, folder)
            options[f"{stage}_dataloader.dataset.data_prefix"] = dict(img=str(data / "JPEGImages"))
    (folder / "own.py").write_text(load_config("yolov3_mse_mini", options).pretty_text)
    return dict(study=folder / "own.py")


@pytest.mark.parametrize("has_files", [False, True])
def test_tuning_never_sees_a_reported_image(data, tmp_path, work_dir, has_files):
    source = with_annotation_files(data, tmp_path) if has_files else dict(data=data)
    planner = planner_of(**source, work_dir=work_dir, losses=["ciou"], tune={"weight": [1, 2]})
    samples = samples_by_stage(planner.config_of(planner.plan().trials[0].runs()[0]))
    train, scored = ({sample.path for sample in samples[stage]} for stage in ("train", "test"))
    assert train and scored and not train & scored
    assert not (train | scored) & set(map(str, planner.truth.image_paths))
