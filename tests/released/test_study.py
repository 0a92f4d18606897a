"""The unfinished study that make_study.py had release 0.1.0 write."""

import json
import sys
import tarfile

import pytest
from typer.testing import CliRunner

from mmdet_diou.cli.app import app
from mmdet_diou.config import load
from mmdet_diou.config.fingerprint import samples_by_stage
from mmdet_diou.config.load import parse_options, read_stored
from mmdet_diou.errors import UserError
from mmdet_diou.study.results import load_study
from tests.released.make_study import ARCHIVE, OPTIONS
from tests.study.support import InProcess, Pretend, conducted

ASKED = dict(study="mine.py", data="data", work_dir="study", options=parse_options(OPTIONS))


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if module := sys.modules.get("released_losses"):  # it can be registered only once
        monkeypatch.setattr(module, "__file__", str(tmp_path / "released_losses.py"))
        monkeypatch.setattr(module.__spec__, "origin", module.__file__)
    read_file = load.read_file

    def with_a_changed_preset(path):
        cfg = read_file(path)
        if "model" in cfg:
            cfg.train_dataloader.batch_size = 2
        return cfg

    monkeypatch.setattr(load, "read_file", with_a_changed_preset)


def invoke(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_it_reports_todays_verdicts_on_its_scores_and_predicts(tmp_path):
    results = json.loads(invoke("report", "study", "--json"))
    assert [run["row"] for run in results["runs"]] == ["ReleasedLoss", "ciou", "ciou+diou"]
    for run in results["runs"]:
        (stored,) = (tmp_path / "study" / run["folder"]).glob(f"nms/{run['nms']}-*.json")
        assert 0 < run["AP"] == json.loads(stored.read_text())["scores"]["iou"]["AP"]
    assert [run["seed"] for run in results["pending"]] == [1, 1]
    assert [point["chosen"] for point in results["weight_sweep"]] == [True, False] * 2
    assert all("localisation" in comparison for comparison in results["comparisons"])
    invoke("predict", load_study("study").run_folder("ciou"), "data/train_0000.png", "--out", "out")
    assert json.loads((tmp_path / "out" / "images.json").read_text())["images"]


def test_it_resumes_on_its_own_config_and_splits(tmp_path):
    before = load_study("study")
    runs, history = before.results["runs"], before.history("ReleasedLoss", 1)
    study = conducted(InProcess(), **ASKED)
    assert (study.results["failed"], study.results["pending"]) == ([], [])
    assert [run for run in study.results["runs"] if run["seed"] == 0] == runs
    assert study.history("ReleasedLoss", 1)[:8] == history[:8]
    assert len(list(tmp_path.glob("study/*/*/config.py"))) == 8
    assert study.truth.image_ids == before.truth.image_ids
    assert all(each["verdict"] for each in study.results["comparisons"])

    new = read_stored(study.run_folder("ciou", 1) / "config.py")
    assert new.train_dataloader.batch_size == 8
    trained = {sample.path for sample in samples_by_stage(new)["train"]}
    assert len(trained) == 16 and trained.isdisjoint(map(str, study.truth.image_paths))

    (tmp_path / "released_losses.py").open("a").write("# a comment\n")
    conducted(
        launcher := Pretend(),
        **ASKED,
        tune={"ciou.weight": [1, 5], "ReleasedLoss.weight": [1]},
        tune_only=True,
    )
    (job,) = launcher.jobs
    used = {sample.path for stage in samples_by_stage(job.cfg).values() for sample in stage}
    assert used == trained


def test_a_change_of_the_users_is_still_refused(tmp_path):
    with pytest.raises(UserError, match="max_epochs was 12"):
        conducted(Pretend(), **ASKED | dict(options=parse_options(OPTIONS[1:])))
    with pytest.raises(UserError, match="another config"):
        conducted(Pretend(), **ASKED | dict(study="yolov3_small"))
    (tmp_path / "data" / "train_0003.png").write_bytes(
        (tmp_path / "data/train_0004.png").read_bytes()
    )
    with pytest.raises(UserError, match="images or annotations changed"):
        conducted(Pretend(), **ASKED)
