import shutil

import numpy as np
import pytest

from mmdet_diou.errors import UserError
from mmdet_diou.files import DamagedFile, read_json, reading_stored, write_json, write_text
from mmdet_diou.output import FolderInUse, OutputFolder, is_output, output_file


def content(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def write(folder, *names, kind="plot", **options):
    with OutputFolder(folder, kind, names, **options) as out:
        for name in names:
            write_text(out.path / name, "ours")


@pytest.mark.parametrize(
    "claim", [dict(files=["a/b.csv"]), dict(files=["a/"]), dict(patterns=["*.pth"])]
)
def test_a_users_file_is_refused_and_nothing_is_left_behind(tmp_path, claim):
    for name in ("a/b.csv", "mine.pth"):
        write_text(tmp_path / name, "mine")
    before = content(tmp_path)
    refused = pytest.raises(UserError, match=r"would overwrite .* another --to")
    with refused, OutputFolder(tmp_path, "plot", option="--to", **claim):
        pass
    assert content(tmp_path) == before


def test_a_kind_replaces_its_own_files_alone(tmp_path):
    write(tmp_path, "a")
    write(tmp_path, "a")
    with pytest.raises(UserError, match="overwrite"):
        write(tmp_path, "a", kind="study")


def test_a_name_that_was_never_written_is_the_users_again(tmp_path):
    with OutputFolder(tmp_path, "plot", ["a"]):
        pass
    write_text(tmp_path / "a", "mine")
    with pytest.raises(UserError, match="overwrite"):
        write(tmp_path, "a")


def test_clearing_a_copy_leaves_the_original_and_the_users_files(tmp_path):
    write(tmp_path / "one", "a", "sub/b[1]", "bad\udcff")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    mine = ["sub/mine", ".mine.12.partial", ".a.partial"]
    for name in [*mine, ".a.12.partial"]:
        write_text(tmp_path / "two" / name, "mine")
    before = content(tmp_path / "one")
    with OutputFolder(tmp_path / "two", "plot") as out:
        out.clear()
        out.remove(mine)
    assert content(tmp_path / "one") == before
    assert {name for name in content(out.path) if "mmdet-diou" not in name} == {"sub", *mine}


def test_nothing_is_written_or_deleted_through_a_link(tmp_path):
    write(tmp_path / "out", "sub/a")
    shutil.move(tmp_path / "out/sub", tmp_path / "mine")
    (tmp_path / "out/sub").symlink_to(tmp_path / "mine")
    with OutputFolder(tmp_path / "out", "plot") as out:
        out.clear()
        with pytest.raises(UserError, match="no folder inside"):
            out.file("sub/b")
    assert content(tmp_path / "mine") == {"a": b"ours"}


def test_one_process_holds_a_folder(tmp_path):
    with OutputFolder(tmp_path, "plot"), pytest.raises(FolderInUse):
        write(tmp_path, "a")
    write(tmp_path, "a")


def test_inside_the_data_only_a_new_folder_is_taken_and_it_is_marked(tmp_path):
    write_text(tmp_path / "images/a.png", "mine")
    refused = pytest.raises(UserError, match="inside the data")
    with refused, output_file(tmp_path / "images/b.png", "plot", data=[tmp_path]):
        pass
    for _ in range(2):
        write(tmp_path / "plots", "b.png", data=[tmp_path])
    write(tmp_path / "images", "b.png")
    assert is_output(tmp_path / "plots") and not is_output(tmp_path / "images")


def test_a_folder_with_no_list_is_adopted(tmp_path):
    write_text(tmp_path / "a", "old")
    write(tmp_path, "a", unlisted=lambda folder: ["a"])
    write(tmp_path, "a")
    assert (tmp_path / "a").read_text() == "ours"


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_cut_file_is_named_with_its_cure(tmp_path, keep):
    write_json(tmp_path / "a.json", {"x": 1})
    np.savez(tmp_path / "a.npz", x=np.ones(9))
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(DamagedFile, match=r"a\.json is damaged .* Delete it"):
        read_json(tmp_path / "a.json", "Delete it.")
    named = pytest.raises(DamagedFile, match=r"a\.npz is damaged")
    with named, reading_stored(tmp_path / "a.npz", "Delete it."):
        np.load(tmp_path / "a.npz")
