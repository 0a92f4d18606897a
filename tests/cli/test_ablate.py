import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from mmdet_diou.cli.app import app
from mmdet_diou.errors import UserError
from tests.study.support import DIVERGING, ablate, tiny_data


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny_data(tmp_path_factory.mktemp("shapes"))


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_a_failed_run_sets_the_status_and_the_others_are_reported(data, tmp_path):
    done = ablate(data, tmp_path, *DIVERGING, "--jobs=1", "--json")
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    results = json.loads(done.stdout)
    assert results == json.loads((tmp_path / "results.json").read_text("utf-8"))
    assert [(run["loss"], run["nms"]) for run in results["runs"]] == [
        ("ciou", "plain"),
        ("ciou", "diou"),
    ]
    assert "diverged" in results["failed"][0]["cause"]

    page = (tmp_path / "report.html").read_bytes()
    (tmp_path / "report.html").unlink()
    without_torch = (
        "import sys; sys.modules['torch'] = None; import mmdet_diou.cli.app as a; a.main()"
    )
    subprocess.run([sys.executable, "-c", without_torch, "report", tmp_path], check=True)
    assert (tmp_path / "report.html").read_bytes() == page


def test_a_dry_run_lists_the_runs_and_writes_nothing(data, tmp_path):
    arguments = ("ablate", "ssd_mini", "--data", data, "--work-dir", tmp_path / "new", "--dry-run")
    lines = invoke(*arguments, "--losses", "iou, ciou", "--weights", "iou=2,ciou=3").stdout
    assert lines.splitlines()[:2] == [
        "iou, weight 2, seed 0, NMS plain: to do",
        "ciou, weight 3, seed 0, NMS plain, diou: to do",
    ]
    assert len(json.loads(invoke(*arguments, "--json").stdout)["runs"]) == 15
    scale = "test_dataloader.dataset.pipeline.1.scale"
    more = ("--losses=ciou", "--seeds=1", f"--vary={scale}=(64,64),(96,96)", "--sweep-weights=2,x1")
    runs = json.loads(invoke(*arguments, *more, "--sweep-seeds=2", "--json").stdout)["runs"]
    assert [(run["tuning"], run["weight"]) for run in runs] == [(True, 2), (True, 25)] * 2 + [
        (False, None)
    ]
    assert runs[0]["varied"] == {scale: [64, 64]}
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ablate", "yolov3_mnii"], "Did you mean 'yolov3_mini'"),
        (["ablate", "yolov3_mini", "--weights", "5"], "NAME=VALUE"),
        (["ablate", "yolov3_mini", "--weights", "iou=1,iou=2"], "twice"),
        (["ablate", "yolov3_mini", "--vary", "train_cfg.max_epochs"], "NAME=VALUE"),
        (["ablate", "yolov3_mini", "--seeds", "many"], "or auto"),
        (["ablate", "yolov3_mini", "--launcher", "slurm", "--slurm", "array=1"], "Leave out"),
        (["ablate", "yolov3_mini", "--gpus-per-run", "2"], "--launcher slurm"),
        (["ablate", "yolov3_mini", "--launcher", "slurm", "--slurm", "time=soon"], "minutes"),
        (["report", "no_such_folder"], "no study.json"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(UserError, match=message):
        invoke(*arguments)
