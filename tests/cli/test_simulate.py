import inspect
import json
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from mmdet_diou.cli.app import app
from mmdet_diou.cli.simulate import simulate as command
from mmdet_diou.errors import UserError
from mmdet_diou.simulation import simulate
from mmdet_diou.simulation.settings import Settings

LOSSES = ["iou", "giou", "diou", "ciou"]


def run(*words):
    return CliRunner().invoke(app, ["simulate", *map(str, words)], catch_exceptions=False).stdout


def test_json_and_csv_hold_what_python_returns(tmp_path):
    options = {"gradient": "paper", "radius": 2.0, "points": 9, "steps": 12, "seed": 4}
    words = [f"--{name}={value}" for name, value in options.items()]
    printed = json.loads(run(*words, "--out", tmp_path, "--json", "--no-pictures"))

    expected = simulate(**options)
    errors = {loss: expected.error[loss].tolist() for loss in LOSSES}
    assert printed == {**options, "cases": 9 * 343, "error": errors}
    assert json.loads((tmp_path / "simulation.json").read_bytes()) == printed
    by_step = np.genfromtxt(tmp_path / "error_by_step.csv", delimiter=",", names=True)
    by_point = np.genfromtxt(tmp_path / "final_error.csv", delimiter=",", names=True)
    assert by_step["step"].tolist() == list(range(13))
    assert np.array_equal([by_point["x"], by_point["y"]], expected.start_points.T)
    for loss in LOSSES:
        assert by_step[loss].tolist() == errors[loss]
        assert np.array_equal(by_point[loss], expected.final_error[loss])
    assert not list(tmp_path.glob("*.png"))


def test_the_smallest_run_prints_its_table_and_draws_every_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = run("--points", 1, "--steps", 1, "--radius", 0)
    assert "343 regressions with true gradients" in printed
    assert f"{simulate(points=1, steps=1, radius=0).error['ciou'][-1]:,.0f}" in printed
    assert "--gradient paper" in printed
    folder = tmp_path / "work_dirs/simulation_true"
    pictures = [path for path in folder.iterdir() if path.suffix in (".png", ".gif")]
    assert len(pictures) == 8
    for path in pictures:
        with Image.open(path) as picture:
            assert np.asarray(picture.convert("L")).std() > 10, path


def test_a_formula_from_a_file_has_its_row_and_its_colour(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pulls.py").write_text(
        "from mmdet_diou.formulas import formula\n"
        "@formula(label='My $pull$', colour='#ff00ff')\n"
        "def x(pair): return 1 - pair.iou + 2 * pair.distance\n"
    )
    printed = run("--losses", "ciou, pulls:x", "--points", 2, "--steps", 2, "--out", "out")
    assert "My $pull$" in printed and "GIoU" not in printed
    assert (tmp_path / "out/final_error.csv").read_text().splitlines()[0] == "x,y,ciou,x"
    for name in ("error_by_step.png", "trajectories.png"):
        with Image.open(tmp_path / "out" / name) as picture:
            distances = np.abs(np.asarray(picture.convert("RGB"), int) - (255, 0, 255)).sum(-1)
            assert distances.min() < 30, name


def test_it_replaces_its_own_files_and_no_other(tmp_path):
    words = "--points", 1, "--steps", 1, "--no-pictures", "--out", tmp_path
    (tmp_path / "final_error.csv").write_text("mine")
    with pytest.raises(UserError, match="would overwrite"):
        run(*words)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    # With all three it is a folder of release 0.1.0, whose picture is of that earlier run.
    for name in ("simulation.json", "error_by_step.csv", "final_error.png", "notes.txt"):
        (tmp_path / name).write_text("earlier")
    for _ in range(2):
        run(*words)
    assert (tmp_path / "notes.txt").exists() and not (tmp_path / "final_error.png").exists()


def test_a_mistake_writes_nothing(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'paper'"):
        run("--gradient", "Paper", "--out", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_the_command_has_the_defaults_of_the_function():
    parameters = inspect.signature(command).parameters
    defaults = asdict(Settings())
    assert {name: parameters[name].default for name in defaults} == defaults
