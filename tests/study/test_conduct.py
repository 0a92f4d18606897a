"""What is run, reused and refused. Detections are made up here; test_training.py trains."""

import errno
import json
import shutil
from functools import partial

import pytest

from mmdet_diou.errors import UserError
from mmdet_diou.study.design import Request, design_study
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.job import Failure
from tests.study.support import Pretend, run_study


@pytest.fixture
def work_dir(tmp_path):
    return tmp_path / "study"


@pytest.fixture
def study(data, work_dir):
    return partial(run_study, data=data, work_dir=work_dir, losses=["mse", "ciou"], seeds=2)


def launched(study, **request):
    launcher = Pretend()
    study(launcher, **request)
    return [(job.run.loss.name, job.run.seed) for job in launcher.jobs]


def test_only_what_is_missing_is_run(study):
    assert launched(study) == [("mse", 0), ("ciou", 0), ("mse", 1), ("ciou", 1)]
    assert launched(study) == []
    assert launched(study, seeds=3) == [("mse", 2), ("ciou", 2)]
    assert launched(study, losses=["iou", "ciou", "mse"]) == [("iou", 0), ("iou", 1)]
    assert launched(study, losses=["ciou", "iou"]) == []


def test_a_new_nms_variant_is_all_that_a_finished_run_is_asked_for(study):
    study(Pretend())
    study(launcher := Pretend(), nms=["diou", "weighted"])
    assert [[nms.name for nms in job.variants] for job in launcher.jobs] == [["weighted"]] * 2


def test_runs_of_another_weight_are_neither_merged_nor_lost(study):
    first = study(Pretend(lambda run: 1.0))
    second = study(Pretend(lambda run: 3.0), weights={"ciou": 0.123})
    assert [run["weight"] for run in second["runs"] if run["loss"] == "ciou"] == [0.123] * 4
    assert second["summary"][0] == first["summary"][0]
    assert second["summary"][1]["AP"]["mean"] < first["summary"][1]["AP"]["mean"]
    assert study(Pretend(lambda run: 3.0))["runs"] == first["runs"]


def test_an_edited_loss_is_trained_anew(study, tmp_path):
    (tmp_path / "edited_loss.py").write_text("power = 1")
    path = tmp_path / "mine.py"
    path.write_text('base = "yolov3_mse_mini"\ncustom_imports = dict(imports=["edited_loss"])')
    request = dict(study=path, losses=["mse", "EIoULoss"], seeds=1)
    study(Pretend(), **request)
    (tmp_path / "edited_loss.py").write_text("power = 2")
    assert launched(partial(study, **request)) == [("EIoULoss", 0)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(options={"train_cfg.max_epochs": 77}), r"\+ .*max_epochs=77"),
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
    with pytest.raises(UserError, match="other data"):
        study(Pretend(), data=moved)


def test_a_config_that_never_trained_can_be_corrected_in_place(study):
    study(Pretend(failure=lambda run: Failure("typo")))
    assert len(launched(study, options={"train_cfg.max_epochs": 7})) == 4


def test_a_failed_run_is_shown_not_judged_and_tried_again(study):
    def failure(run):
        return Failure("it diverged") if (run.loss.name, run.seed) == ("ciou", 0) else None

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


def test_a_folder_of_another_format_or_purpose_is_left_alone(study, work_dir, tmp_path):
    study(Pretend())
    plan = json.loads((work_dir / "study.json").read_text())
    (work_dir / "study.json").write_text(json.dumps({**plan, "format_version": 2}))
    with pytest.raises(UserError, match="format version 2"):
        study(Pretend())
    (work_dir / "study.json").write_text("{")
    with pytest.raises(UserError, match="damaged"):
        study(Pretend())
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(UserError, match="no study"):
        study(Pretend(), work_dir=tmp_path)


def test_a_sweep_chooses_each_weight_on_validation_data_alone(study, data, work_dir):
    def error(run):
        best = {"mse": 1, "ciou": 9}[run.loss.name]
        # The reported split would prefer the opposite.
        return 0.2 if (run.loss.weight == best) == run.tuning else 3.0

    request = dict(losses=["mse", "ciou"], seeds=2, sweep_weights=["1", "3", "9"])
    listing = design_study(Request("yolov3_mini", data, work_dir, **request)).listing()
    assert [run["weight"] for run in listing] == [1, 3, 9] * 2 + [None] * 4
    results = study(Pretend(error), **request)
    assert {(run["loss"], run["weight"]) for run in results["runs"]} == {("mse", 1), ("ciou", 9)}
    assert len(results["runs"]) == 6
    assert len(results["weight_sweep"]) == 6
    listing = design_study(Request("yolov3_mini", data, work_dir, **request)).listing()
    assert all(run["done"] for run in listing)
    assert study(Pretend())["weight_sweep"] == results["weight_sweep"]


def test_a_weight_that_failed_on_one_seed_is_not_chosen(study):
    launcher = Pretend(
        error=lambda run: 3.0 / run.loss.weight,
        failure=lambda run: Failure("NaN") if (run.loss.weight, run.seed) == (9, 1) else None,
    )
    results = study(launcher, losses=["iou"], sweep_weights=["1", "3", "9"], sweep_seeds=2)
    assert results["summary"][0]["weight"] == 3
