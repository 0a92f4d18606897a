"""What is run, reused and refused. Detections are made up here; test_training.py trains."""

import errno
import json
import shutil

import pytest

from mmdet_diou.ablation import ablate
from mmdet_diou.errors import UserError
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.job import Failure
from mmdet_diou.study.results import load_study
from tests.study.support import Pretend, conducted, launched, tiny_data


def test_only_what_is_missing_is_run(study):
    assert launched(study) == [("mse", 0), ("ciou", 0), ("mse", 1), ("ciou", 1)]
    assert launched(study) == []
    assert launched(study, seeds=3) == [("mse", 2), ("ciou", 2)]
    assert launched(study, losses=["iou", "ciou", "mse"]) == [("iou", 0), ("iou", 1)]
    assert launched(study, losses=["ciou", "iou"]) == []


def test_a_new_nms_variant_is_all_that_a_finished_run_is_asked_for(study):
    study(Pretend())
    study(launcher := Pretend(), nms=["diou", "weighted"])
    assert [
        [each.nms for job_pass in job.passes for each, _ in job_pass.variants]
        for job in launcher.jobs
    ] == [["weighted"]] * 2


def test_runs_of_another_weight_are_neither_merged_nor_lost(study):
    first = study(Pretend(lambda run: 1.0))
    second = study(Pretend(lambda run: 3.0), weights={"ciou": 0.123})
    assert [run["weight"] for run in second["runs"] if run["loss"] == "ciou"] == [0.123] * 4
    assert second["summary"][0] == first["summary"][0]
    assert second["summary"][1]["AP"]["mean"] < first["summary"][1]["AP"]["mean"]
    assert study(Pretend(lambda run: 3.0))["runs"] == first["runs"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(options={"train_cfg.max_epochs": 77}), "max_epochs was 40 and is 77"),
        (dict(study="ssd_mini"), "another config"),
        (dict(threads=2), "--threads 1, not 2"),
        (dict(processes=2), "1 process"),
    ],
)
def test_a_changed_setup_is_refused(study, work_dir, change, message):
    study(Pretend())
    before = (work_dir / "study.json").read_bytes()
    with pytest.raises(UserError, match=message):
        study(Pretend(), **change)
    assert (work_dir / "study.json").read_bytes() == before


def test_spare_cores_become_threads_which_then_stay_as_they_are(study):
    study(Pretend(), cores=13)
    study(launcher := Pretend(), cores=2, seeds=3)
    assert [job.cfg.threads for job in launcher.jobs] == [3, 3]


def test_moved_data_is_reused_and_changed_data_is_refused(study, data, tmp_path):
    study(Pretend())
    moved = shutil.copytree(data, tmp_path / "moved")
    assert launched(study, data=moved) == []
    first, second, *_ = sorted(moved.glob("JPEGImages/train*"))
    first.write_bytes(second.read_bytes())
    with pytest.raises(UserError, match="the training images changed"):
        study(Pretend(), data=moved)


def test_a_config_that_never_trained_can_be_corrected_in_place(study):
    study(Pretend(failure=lambda run: Failure("typo")))
    assert len(launched(study, options={"train_cfg.max_epochs": 7})) == 4


def test_a_failed_run_is_shown_not_judged_and_tried_again(study):
    def failure(run):
        return Failure("it diverged") if (run.training.loss, run.seed) == ("ciou", 0) else None

    results = study(Pretend(failure=failure), seeds=3)
    assert [(run["loss"], run["seed"], run["cause"]) for run in results["failed"]] == [
        ("ciou", 0, "it diverged")
    ]
    assert [row["seeds"] for row in results["summary"]] == [[0, 1, 2], [1, 2], [1, 2]]
    assert [comparison["verdict"] for comparison in results["comparisons"]] == [None] * 3
    assert launched(study, seeds=3) == [("ciou", 0)]
    assert study(Pretend(), seeds=3)["failed"] == []


def test_a_full_disk_stops_the_study_and_loses_nothing(study):
    full = Failure("full", disk_full=True)
    with pytest.raises(OSError) as caught:
        study(Pretend(failure=lambda run: full if run.seed == 1 else None))
    assert caught.value.errno == errno.ENOSPC
    assert launched(study) == [("mse", 1), ("ciou", 1)]


def test_a_second_command_is_turned_away(study, work_dir):
    with StudyFolder(work_dir).locked(), pytest.raises(UserError, match="Another command"):
        study(Pretend())
    assert len(launched(study)) == 4


def test_a_folder_of_another_format_is_left_alone(study, work_dir):
    study(Pretend())
    plan = json.loads((work_dir / "study.json").read_text())
    (work_dir / "study.json").write_text(json.dumps({**plan, "format_version": 3}))
    with pytest.raises(UserError, match="format version 3"):
        study(Pretend())
    (work_dir / "study.json").write_text("{")
    with pytest.raises(UserError, match="damaged"):
        study(Pretend())


@pytest.mark.parametrize("name", ["results.csv", "per_class.csv", "truth.npz", "logs/a", "runs/a"])
def test_a_users_file_is_refused_before_any_training(data, work_dir, name):
    (work_dir / name).parent.mkdir(parents=True)
    (work_dir / name).write_text("mine")
    with pytest.raises(UserError, match=f"would overwrite .*{name.partition('/')[0]}"):
        ablate("yolov3_mini", data, work_dir, losses="mse", seeds=1, launcher=Pretend())
    assert [path.read_text() for path in work_dir.rglob("*") if path.is_file()] == ["mine"]


@pytest.mark.parametrize(
    "pattern", ["truth.npz", "runs/*/nms/*.npz", "runs/*/nms/*.json", "runs/*/history.json"]
)
def test_a_cut_file_is_named_and_its_cure_works(study, work_dir, pattern):
    def read():
        loaded = load_study(work_dir)
        return loaded.results["runs"], loaded.history("mse")

    one_run = dict(losses=["mse"], seeds=1)
    before = study(Pretend(), **one_run)["runs"]
    (work_dir / before[0]["folder"] / "history.json").write_text('[{"epoch": 1, "loss": 0.25}]')
    (path,) = work_dir.glob(pattern)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(UserError, match=f"{path.name} is damaged") as caught:
        read()
    if "Delete it" in str(caught.value):
        path.unlink()
    study(Pretend(), **one_run)
    assert read()[0] == before


def test_one_seed_has_a_verdict_on_the_images(tmp_path, study):
    launcher = Pretend(lambda run: {"mse": 2.5, "ciou": 0.2}[run.training.loss])
    results = study(launcher, data=tiny_data(tmp_path / "data", test=24), seeds=1, nms="plain")
    (comparison,) = results["comparisons"]
    assert (comparison["verdict"], comparison["covers"]) == ("better", "images")
    assert (comparison["row"], comparison["against"]["row"], results["best"]) == (
        "ciou",
        "mse",
        "ciou",
    )


def test_seeds_are_added_only_where_they_can_decide(tmp_path, work_dir):
    def error(run):
        unsteady = (0.4, 0.9, 0.6, 0.6, 0.6)[run.seed]  # too much so for three seeds to decide
        return {"mse": 1.0, "iou": unsteady, "ciou": 12.0}[run.training.loss]

    asked = dict(data=tiny_data(tmp_path / "data", test=40), work_dir=work_dir, nms="plain")
    asked |= dict(losses="mse,iou,ciou", seeds="auto", max_seeds=5)
    results = conducted(Pretend(error), **asked).results
    baseline, unsteady, hopeless = (len(row["seeds"]) for row in results["summary"])
    assert 5 >= baseline == unsteady > hopeless == 3
    assert [each["verdict"] for each in results["comparisons"]] == ["better", "worse"]
    assert results["pending"] == []
    assert load_study(work_dir).results == results
    assert conducted(again := Pretend(), **asked).results == results
    assert again.jobs == []
