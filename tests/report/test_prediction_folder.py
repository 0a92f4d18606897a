import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdet_diou.errors import UserError
from mmdet_diou.report.prediction_folder import _distinct_pictures, find_images, prediction_output


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def predict_into(out, *files):
    with prediction_output(out, ["images.json", *files]) as guard:
        guard.clear()
        touch(out, "images.json", *files)


def contents(folder):
    return {p.relative_to(folder).as_posix() for p in folder.rglob("*.j*") if "/." not in str(p)}


def test_folders_are_searched_at_any_depth_and_each_image_comes_once(tmp_path):
    touch(tmp_path, "a/x.JPG", "a/deep/y.png", "a/notes.txt", "a/._x.JPG", "b/x.jpg", "c/no_suffix")
    given = [tmp_path / name for name in ("a", "b/x.jpg", "b/../a/x.JPG", "c/no_suffix")]
    assert find_images(given, tmp_path / "out") == {
        tmp_path / "a/x.JPG": "x.jpg",
        tmp_path / "a/deep/y.png": "deep/y.jpg",
        tmp_path / "b/x.jpg": "x_2.jpg",
        tmp_path / "c/no_suffix": "no_suffix.jpg",
    }


stems = st.sampled_from(["a", "A", "a_2", "a_3", "A_2_2", "d/a", "a.b"])


@settings(derandomize=True)
@given(st.lists(st.tuples(stems, st.sampled_from([".jpg", ".png"]))))
def test_no_two_pictures_share_a_name_in_any_case(names):
    pictures = list(_distinct_pictures(["".join(name) for name in names]))
    assert len({picture.lower() for picture in pictures}) == len(names)
    assert all(p.startswith(stem) for p, (stem, _) in zip(pictures, names, strict=True))


def test_a_wrong_path_is_named(tmp_path):
    touch(tmp_path, "photo.jpg", "empty/notes.txt")
    with pytest.raises(UserError, match=r"Did you mean 'photo\.jpg'"):
        find_images([tmp_path / "foto.jpg"], None)
    with pytest.raises(UserError, match="holds no image"):
        find_images([tmp_path / "empty"], None)
    with pytest.raises(UserError, match="is a file"):
        find_images([tmp_path], tmp_path / "photo.jpg")


@pytest.mark.parametrize("name", ["pictures/a.jpg", "detections.json", "images.json"])
def test_a_users_file_is_never_overwritten(tmp_path, name):
    touch(tmp_path, name)
    with pytest.raises(UserError, match="would overwrite"):
        predict_into(tmp_path, "pictures/a.jpg", "detections.json")
    assert contents(tmp_path) == {name}
    assert (tmp_path / name).read_text() == name


def test_a_prediction_replaces_the_last_and_leaves_the_rest(tmp_path):
    predict_into(tmp_path, "pictures/a.jpg", "pictures/old.jpg")
    touch(tmp_path, "pictures/mine.jpg")
    predict_into(tmp_path, "pictures/a.jpg")
    assert contents(tmp_path) == {"images.json", "pictures/a.jpg", "pictures/mine.jpg"}


def test_earlier_pictures_are_no_input(tmp_path):
    touch(tmp_path, "a.jpg")
    predict_into(tmp_path, "pictures/a.jpg")
    assert list(find_images([tmp_path], tmp_path)) == [tmp_path / "a.jpg"]
    with pytest.raises(UserError, match="would be replaced"):
        find_images([tmp_path / "pictures/a.jpg"], tmp_path)


def test_the_releases_list_is_adopted_and_removes_nothing_outside_the_folder(tmp_path):
    touch(tmp_path, "mine.jpg", "out/pictures/old.jpg")
    listed = ["images.json", "pictures/old.jpg", "../mine.jpg", str(tmp_path / "mine.jpg")]
    (tmp_path / "out/images.json").write_text(json.dumps({"info": {"mmdet_diou_files": listed}}))
    predict_into(tmp_path / "out")
    assert contents(tmp_path) == {"mine.jpg", "out/images.json"}
