import collections
import functools
import http.server
import os
import pickle
import tarfile
import threading
import zipfile

import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmdet_diou.errors import UserError
from mmdet_diou.upstream import safe_pickle


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class LooksUpAnAttribute:
    def __reduce__(self):
        return getattr, (HistoryBuffer, "__init__")


class ChangesAFunction:
    def __reduce__(self):
        return getattr, (HistoryBuffer, "mean"), {"changed": True}


@pytest.fixture(autouse=True, params=["this torch", "old torch"])
def unpickler(request, monkeypatch):
    if request.param == "old torch":
        monkeypatch.setattr(safe_pickle, "_TORCH_TAKES_A_LIST", (99, 0))


@pytest.fixture(params=["file", "url"])
def place(request, tmp_path, monkeypatch):
    """The name under which mmengine finds ``tmp_path / "saved.pth"``."""
    if request.param == "file":
        yield str(tmp_path / "saved.pth")
        return
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/saved.pth"
        server.shutdown()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_stock_checkpoint_with_its_log_history_loads(place, zipped, tmp_path):
    history = HistoryBuffer([1.0, 3.0], [1, 1])
    saved = {"state_dict": {"w": torch.ones(2)}, "log": history, "lr": np.float64(0.1)}
    torch.save(saved, tmp_path / "saved.pth", _use_new_zipfile_serialization=zipped)
    loaded = CheckpointLoader.load_checkpoint(place)
    assert (loaded["log"].mean(), loaded["lr"], loaded["state_dict"]["w"].sum()) == (2, 0.1, 2)


def test_all_that_a_training_state_holds_loads(tmp_path):
    layer = torch.nn.BatchNorm1d(2)
    optimizer = torch.optim.AdamW(layer.parameters())
    layer(torch.rand(3, 2)).sum().backward()
    optimizer.step()
    tensors = dict(layer.state_dict(), bias=layer.bias, half=torch.ones(1, dtype=torch.bfloat16))
    plain = [collections.Counter([8, 11]), {1}, b"\xff", ConfigDict(a=dict(b=1)), torch.Size([2])]
    torch.save([layer.state_dict(), tensors, optimizer.state_dict(), plain], tmp_path / "saved.pth")
    loaded = CheckpointLoader.load_checkpoint(str(tmp_path / "saved.pth"))
    assert loaded[0]._metadata == layer.state_dict()._metadata and loaded[3] == plain
    torch.testing.assert_close(loaded[1], tensors)
    torch.testing.assert_close(loaded[2]["state"], optimizer.state_dict()["state"])


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_cannot_run_code(place, zipped, tmp_path):
    saved = {"state_dict": MakesAFolder(tmp_path / "ran")}
    torch.save(saved, tmp_path / "saved.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match="more than plain weights"):
        CheckpointLoader.load_checkpoint(place)
    assert not (tmp_path / "ran").exists()


def write_torchscript(path):
    """torch knows such a program by this one entry."""
    torch.save({}, path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("saved/constants.pkl", pickle.dumps(()))


def write_tar(path):
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo("storages"))


@pytest.mark.parametrize(
    "write",
    [
        functools.partial(torch.save, LooksUpAnAttribute()),
        functools.partial(torch.save, ChangesAFunction()),
        lambda path: path.write_bytes(pickle.dumps(MakesAFolder(path.with_name("ran")), 2)),
        write_torchscript,
        write_tar,
    ],
)
def test_other_ways_to_code_are_shut(write, tmp_path):
    write(tmp_path / "saved.pth")
    with pytest.raises(UserError, match="more than plain weights"):
        CheckpointLoader.load_checkpoint(str(tmp_path / "saved.pth"))
    assert not (tmp_path / "ran").exists() and not hasattr(HistoryBuffer.mean, "changed")


@pytest.mark.parametrize("damage", [lambda _: b"", lambda whole: whole[:300], lambda _: b"<html>"])
def test_a_damaged_checkpoint_is_named(damage, place, tmp_path):
    path = tmp_path / "saved.pth"
    torch.save(torch.ones(100), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=r"saved\.pth is damaged .* Delete it"):
        CheckpointLoader.load_checkpoint(place)


@pytest.mark.parametrize("place", ["url"], indirect=True)
def test_weights_that_cannot_be_fetched_are_named(place):
    with pytest.raises(UserError, match=r"saved\.pth cannot be fetched.*404"):
        CheckpointLoader.load_checkpoint(place)
