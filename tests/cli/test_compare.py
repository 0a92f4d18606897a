import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from mmdet_diou.annotations import Detections, open_dataset, write_coco_results
from mmdet_diou.annotations.content import digests
from mmdet_diou.cli.app import app
from mmdet_diou.cli.compare import parse_rows
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation import compare_files, evaluate
from mmdet_diou.evaluation.stored_runs import stored_run
from tests.annotations.samples import coco_json, write, write_coco


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Each split numbers its twelve images from 1 and gives them the same names and boxes."""
    monkeypatch.chdir(tmp_path)
    for split in ("train", "valid", "test"):
        folder = tmp_path / "data" / split
        content = coco_json([f"{n}.jpg" for n in range(12)])
        write_coco(folder / "_annotations.coco.json", folder, content)
    return tmp_path / "data"


def save(data, path, error, seed=0, split="test"):
    truth, rng = open_dataset(data).load(split), np.random.default_rng([seed, int(10 * error)])
    boxes = truth.boxes + rng.normal(0, error, truth.boxes.shape)
    found = Detections(boxes, rng.random(len(boxes)), truth.image_indices, truth.labels)
    write_coco_results(data.parent / path, found, truth)
    return truth, found


def save_run(data, name, error, seed=0, split="test", released=False, **metrics):
    truth, found = save(data, f"{name}/detections.json", error, seed, split)
    scores = evaluate(truth, found, "voc12").to_json()
    write(data.parent / name / "metrics.json", scores | {"train_split": "train"} | metrics)
    if not released:
        images = [[n, digest[:16]] for n, digest in enumerate(digests(truth.image_paths), 1)]
        write(data.parent / name / "scored.json", {"seed": seed, "images": images})


def run(words):
    words = ["compare", "--gt", "data", *words.split()]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def as_json(words):
    return json.loads(run(f"{words} --json"))


def test_the_answer_comes_first_then_the_tables_with_the_users_names(data):
    for seed in range(3):
        save(data, f"a{seed}.json", 2, seed)
        save(data, f"b{seed}.json", 0.2, seed)
    words = "[red]a=a0.json,a1.json,a2.json b=b0.json,b1.json,b2.json a0.json"
    lines = [" ".join(line.split()) for line in run(words).splitlines()]
    result = as_json(words)
    assert lines[0] == result["answer"] and lines[0].startswith("Use b: it beats [red]a by")
    pair = result["comparisons"][0]
    low, high = (100 * end for end in pair["interval"])
    assert f"b {100 * pair['mean']:+.2f} {low:+.2f} to {high:+.2f} better" in lines
    assert "against [red]a mean overlap 95% interval verdict" in lines
    assert "AP lost to errors cls loc both dupe bkg miss" in lines
    assert pair["sentence"] in lines


def test_options_reach_the_comparison(data):
    save(data, "a.json", 1), save(data, "b.json", 1, seed=1)
    result = as_json("a.json b.json --margin 50 --protocol VOC12 --classes dog --split valid")
    assert (result["protocol"], result["split"], result["margin"]) == ("voc12", "valid", 0.5)
    assert result["comparisons"][0]["verdict"] == "equivalent"
    write(data.parent / "twice.json", json.loads((data.parent / "a.json").read_text()) * 2)
    assert "--max-detections" in as_json("a.json twice.json --max-detections 1")["notes"][-1]


def test_rows_are_named_after_their_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "lr=1,wd=2.json", [])
    words = ["x/r.json", "y/r.json", "run/detections.json", "lr=1,wd=2.json", "n=p, q,", "s", "s"]
    names = ["x/r.json", "y/r.json", "run", "lr=1,wd=2", "n", "s", "s (7)"]
    rows = parse_rows(words)
    assert list(rows) == names and rows["n"] == ["p", "q"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.json", "at least two rows"),
        ("a.json b.json", "b.json does not exist"),
        ("a.json b=", "no path"),
        ("x=a.json x=a.json", "Two rows are named 'x'"),
        ("a.json b=a.json,./a.json", "twice"),
        ("a.json a.json --margin -1", "margin"),
        ("a.json unfinished", "no scored detections"),
    ],
)
def test_mistakes_are_named(data, words, message):
    save(data, "a.json", 1)
    write(data.parent / "unfinished/run.json", {})
    with pytest.raises(UserError, match=message):
        run(words)


@pytest.mark.parametrize("released", [False, True])
def test_runs_are_scored_on_their_own_split_and_refused_on_another(data, released):
    save_run(data, "a", 2, split="valid", released=released)
    save_run(data, "b", 0.2, split="valid", released=released)
    save_run(data, "c", 1, released=released)
    result = as_json("a b")
    assert (result["split"].removesuffix("@1"), result["best"]) == ("valid", "b")
    assert as_json("a b --classes dog")["best"] == "b"
    for words in ("a c", "a b --split train"):
        with pytest.raises(UserError, match=r"The run in [ac] was scored on .*split"):
            run(words)
    assert "The run in c was scored on" in as_json("a c/detections.json")["notes"][-1]


def test_a_run_is_refused_on_its_training_images_and_on_changed_labels(data):
    save_run(data, "a", 1), save_run(data, "seen", 1, held_out=False)
    with pytest.raises(UserError, match="seen was scored on images that it was trained on"):
        run("a seen")
    labels = data / "test/_annotations.coco.json"
    content = json.loads(labels.read_text())
    write(labels, content | {"annotations": content["annotations"][4:]})
    with pytest.raises(UserError, match="other images or labels"):
        run("a a")
    shutil.copy(data / "train/0.jpg", data / "test/0.jpg")
    with pytest.raises(UserError, match="lacks 1 of the 12 images"):
        run("a a")


def test_runs_are_paired_by_their_seeds(data):
    for seed in range(3):
        save_run(data, f"a{seed}", 2, seed), save_run(data, f"b{seed}", 1, seed)
    assert as_json("a=a0,a1,a2 b=b2,b0,b1") == as_json("a=a0,a1,a2 b=b0,b1,b2")


def test_the_command_prints_json_alone_and_never_imports_torch(data):
    save(data, "a.json", 2), save(data, "b.json", 0.2)
    words = ["compare", "--gt", "data", "a.json", "b.json", "--json"]
    command = [sys.executable, "-X", "importtime", "-m", "mmdet_diou", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["best"] == "b"
    assert not {"torch", "mmengine"} & {line.split()[-1] for line in done.stderr.splitlines()}


def test_folders_that_training_really_wrote(shapes_folder, tmp_path):
    from tests.engine.support import train_tiny

    scores = [train_tiny(shapes_folder, tmp_path / f"{n}", {"randomness.seed": n}) for n in (0, 1)]
    folders = {"a": [tmp_path / "1", tmp_path / "0"], "b": tmp_path / "1"}
    result = compare_files(shapes_folder, folders).to_json()
    assert result["rows"][1]["AP"]["mean"] == pytest.approx(scores[1]["AP"])
    run = stored_run(tmp_path / "1")
    truth = open_dataset(shapes_folder).load("train")
    assert run.seed == 1 and "may have been trained" in run.objection(
        truth, Detections.empty(), True
    )
