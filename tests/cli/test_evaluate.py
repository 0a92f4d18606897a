import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from mmdet_diou.annotations import Detections, open_dataset, write_voc_results
from mmdet_diou.cli.app import app
from mmdet_diou.errors import UserError
from tests.annotations.samples import CAT, DOG, real_data, write, write_voc
from tests.evaluation.references import COCO_FIGURES


def run(gt, detections, *words):
    words = ["eval", "--gt", gt, "--detections", detections, *words]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def export_truth(root, split, folder):
    truth = open_dataset(root).load(split)
    found = Detections(truth.boxes, np.ones(len(truth.boxes)), truth.image_indices, truth.labels)
    write_voc_results(folder, found, truth)
    return folder


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", (0.33803, 0.67751, 0.28055)),
        ("--protocol voc12", (0.32781, 0.69676, 0.25424)),
        ("--overlap giou", (0.32369, 0.66101, 0.26112)),
        ("--protocol voc12 --overlap giou", (0.31292, 0.67781, 0.23470)),
        ("--no-plus-one", (0.33494, 0.67493, 0.27535)),
    ],
)
def test_yolov3_on_voc2007(words, expected):
    root = real_data("voc2007_test")
    figures = json.loads(run(root, root / "detections", "--json", *words.split()))
    assert (figures["AP"], figures["AP50"], figures["AP75"]) == pytest.approx(expected, abs=2e-5)


def test_cocoapis_published_sample():
    root = real_data("coco_val2014_100")
    results = root / "instances_val2014_fakebbox100_results.json"
    figures = json.loads(run(root / "instances_val2014_100.json", results, "--json"))
    expected = [0.5045807, 0.6969727, 0.5729817, 0.5856257, 0.5193997, 0.5013979]
    expected += [0.3868128, 0.5936796, 0.5953530, 0.6398110, 0.5664206, 0.5642906]
    assert [figures[key] for key in COCO_FIGURES] == pytest.approx(expected, abs=1e-6)


def test_the_table_names_its_protocol_and_keeps_all_its_text(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    root = write_voc(tmp_path / "voc", {"a": [("[red]$x^$", *CAT[1:]), DOG]}, test="a")
    found = write(tmp_path / "dog.txt", "a 0.9 30 10 60 32")  # 23 of 31 rows: 0.74
    lines = [" ".join(line.split()) for line in run(root, found, "--plot", tmp_path).splitlines()]
    assert lines[0] == "Split test: protocol voc07 (11-point, +1 pixel), overlap IoU, in percent"
    assert {"[red]$x^$ 0.00 0.00 0.00", "dog 50.00 100.00 0.00", "mean 25.00 50.00 0.00"} < set(
        lines
    )
    assert "AP" + " 50.00" * 5 + " 0.00" * 5 in lines
    assert {"APs APm APl", "AP lost to errors cls loc both dupe bkg miss"} < set(lines)
    assert "at 0.75 0.00 50.00 0.00 0.00 0.00 0.00" in lines
    with Image.open(tmp_path / "curves.png") as picture:
        assert len(picture.convert("RGB").getcolors(1 << 20)) > 100
    assert "APs APm APl AR1 AR10 AR100" in " ".join(run(root, found, "--protocol", "coco").split())
    assert json.loads(run(root, found, "--classes", "dog", "--json"))["AP"] == 0.5


def test_a_plot_replaces_an_earlier_plot_and_no_file_of_the_users(tmp_path):
    root = write_voc(tmp_path / "voc", {"a": [("猫", *CAT[1:])]}, test="a")
    found = export_truth(root, "test", tmp_path / "found")
    for _ in range(2):
        run(root, found, "--plot", tmp_path / "plot.png")
    for path in (write(tmp_path / "mine.png", "mine"), root / "JPEGImages" / "new.png"):
        with pytest.raises(UserError, match="--plot"):
            run(root, found, "--plot", path)
    assert (tmp_path / "mine.png").read_text() == "mine"


def test_unsplit_data_is_scored_whole_unless_detections_are_of_its_seeded_part(tmp_path):
    root = write_voc(tmp_path / "voc", [f"image{n}" for n in range(30)])
    held_out = len(open_dataset(root).load("test").image_ids)

    def eleven_point_ap(images):
        return pytest.approx((10 * images // 30 + 1) / 11)

    def scored(split, *words):
        figures = json.loads(
            run(root, export_truth(root, split, tmp_path / split), "--json", *words)
        )
        return figures["split"], figures["AP"]

    assert scored("all") == ("all", 1)
    assert scored("test") == scored("test@1") == ("test", 1)
    assert scored("train") == ("all", eleven_point_ap(30 - held_out))
    assert scored("test", "--split", "all") == ("all", eleven_point_ap(held_out))


def test_a_split_with_nothing_to_find_is_an_error(tmp_path):
    root = write_voc(tmp_path / "voc", {"a": [CAT], "b": []}, val="a", test="b")
    with pytest.raises(UserError, match="no object to find"):
        run(root, write(tmp_path / "none.json", []), "--split", "test")


def test_the_command_prints_json_alone_and_never_imports_torch(tmp_path):
    root = write_voc(tmp_path / "voc", "a", test="a")
    words = ["--gt", root, "--detections", export_truth(root, "test", tmp_path / "out"), "--json"]
    command = [sys.executable, "-X", "importtime", "-m", "mmdet_diou", "eval", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert json.loads(done.stdout)["AP"] == 1
    assert (
        "numba" in imported and not {"torch", "mmengine", "matplotlib", "scipy.special"} & imported
    )
